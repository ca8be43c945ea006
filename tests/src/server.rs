use std::ffi::OsStr;

use serde_json::Value;
use ureq::http;

use crate::call::Background;
use crate::fleet::Fleet;
use crate::waiting::{LIMIT, eventually};

/// A running `hostq serve`, with an operator's token.
pub struct Server {
    /// Its process.
    pub process: Background,
    /// Its address, with no slash at the end.
    pub url: String,
    /// The secret of the token `op`.
    pub token: String,
    agent: ureq::Agent,
}

/// An answer, read to its end.
#[derive(Debug)]
pub struct Reply {
    /// Its status.
    pub status: u16,
    /// Its headers.
    pub headers: http::HeaderMap,
    /// Its body, with U+FFFD for what is not UTF-8.
    pub body: String,
}

/// The value of `Authorization` for a token.
pub fn bearer(token: &str) -> String {
    format!("Bearer {token}")
}

impl Fleet {
    /// Starts a server on a free port, with a token that outlasts restarts on the same store.
    pub fn serve(&self, db: &str, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Server {
        let file = format!("token-{}", hostq_shared::digest(db.as_bytes()));
        if self.read(&file).is_empty() {
            self.write(&file, self.add_token(db, "op", "operator"));
        }
        let call = self.hostq(["serve", "--listen", "127.0.0.1:0", "--db", db]).args(args);
        let (mut process, mut url) = (call.spawn(), None);
        eventually("the server listens", || {
            assert!(!process.has_ended(), "the server has ended");
            let said = process.stderr();
            let line = said.split_once("listening on ").and_then(|(_, rest)| rest.split_once('\n'));
            url = line.map(|(url, _)| url.to_owned());
            url.is_some()
        });
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
        let agent = config.http_status_as_error(false).timeout_global(Some(LIMIT)).build().into();
        Server { process, url: url.unwrap(), token: self.read(&file), agent }
    }

    /// Makes a token, and gives its secret.
    pub fn add_token(&self, db: &str, name: &str, role: &str) -> String {
        self.run(["token", "add", name, "--role", role, "--db", db]).success().line()
    }
}

impl Server {
    /// Sends a request with only these headers, and gives the answer before its body has been read.
    #[track_caller]
    pub fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> http::Response<ureq::Body> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        match method {
            "GET" => self.agent.run(request.body(()).unwrap()).unwrap(),
            _ => self.agent.run(request.body(body).unwrap()).unwrap(),
        }
    }

    /// As [`Server::open`], and reads the body.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let (head, mut body) = self.open(method, path, headers, body).into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec().unwrap();
        let body = String::from_utf8_lossy(&body).into();
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }

    /// Reads a page or a part of the API, as the operator.
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        let headers = [("authorization", &*bearer(&self.token)), ("accept", "text/html")];
        self.send("GET", path, &headers, "")
    }

    /// Posts JSON or a form, as the operator.
    #[track_caller]
    pub fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.send("POST", path, &[("authorization", &bearer(&self.token))], &body.to_string())
    }
}

impl Reply {
    /// Asserts the status.
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert!(self.status == status, "expected {status}: {self:?}");
        self
    }

    /// Asserts that the body contains `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.body.contains(text), "expected {text:?}: {self:?}");
        self
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// One header, or nothing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }
}
