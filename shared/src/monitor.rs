//! The HTTP endpoint of a long-running verb: `/metrics` and `/health`, and nothing else.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

const CONNECTIONS: usize = 32;
const REQUEST_BYTES: u64 = 8 * 1024;
const CONNECTION_LIMIT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const PLAIN: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A port that is taken, and not served yet.
#[derive(Debug)]
pub struct Monitor(TcpListener);

/// Takes the port, so that a bad address is an error at start-up.
pub async fn bind(addr: SocketAddr) -> io::Result<Monitor> {
    TcpListener::bind(addr).await.map(Monitor)
}

impl Monitor {
    /// The address, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Answers until the future is dropped. `/health` is 200, or 503 with `health`'s reason.
    pub async fn serve(
        self,
        registry: Registry,
        health: impl Fn() -> Result<(), String> + Send + Sync + 'static,
    ) {
        let pages = Arc::new(Pages { registry, health });
        let mut connections = JoinSet::new();
        loop {
            if connections.len() >= CONNECTIONS {
                connections.join_next().await;
            }
            match self.0.accept().await {
                Ok((stream, _)) => {
                    connections.spawn(timeout(CONNECTION_LIMIT, pages.clone().answer(stream)));
                }
                // Most often the process is out of descriptors, which trying at once cannot cure.
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }
}

struct Pages<H> {
    registry: Registry,
    health: H,
}

impl<H: Fn() -> Result<(), String>> Pages<H> {
    async fn answer(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let request = request_line(&mut stream).await.unwrap_or_default();
        let (status, kind, body) = match request.split_whitespace().collect::<Vec<_>>()[..] {
            ["GET" | "HEAD", target, _] => self.page(target.split('?').next().unwrap_or(target)),
            [_, _, _] => ("405 Method Not Allowed\r\nAllow: GET, HEAD", PLAIN, "use GET\n".into()),
            _ => ("400 Bad Request", PLAIN, "that is not a short HTTP request\n".into()),
        };
        let length = body.len();
        let body = if request.starts_with("HEAD ") { "" } else { &body };
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\
             Connection: close\r\n\r\n{body}"
        );
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with input unread would reset the connection, and the answer with it.
        tokio::io::copy(&mut stream.take(REQUEST_BYTES), &mut tokio::io::sink()).await.map(drop)
    }

    fn page(&self, path: &str) -> (&'static str, &'static str, String) {
        match path {
            "/metrics" => {
                let mut text = String::new();
                match encode(&mut text, &self.registry) {
                    Ok(()) => ("200 OK", OPEN_METRICS, text),
                    Err(error) => ("500 Internal Server Error", PLAIN, format!("{error}\n")),
                }
            }
            "/health" => match (self.health)() {
                Ok(()) => ("200 OK", PLAIN, "ok\n".into()),
                Err(why) => ("503 Service Unavailable", PLAIN, format!("{why}\n")),
            },
            _ => ("404 Not Found", PLAIN, "there are /metrics and /health\n".into()),
        }
    }
}

/// The request's first line, once all of its head has come within the size limit.
async fn request_line(stream: &mut TcpStream) -> Option<String> {
    let mut lines = BufReader::new(stream.take(REQUEST_BYTES)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    Some(first)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use prometheus_client::metrics::gauge::Gauge;

    use super::*;

    async fn start(well: Arc<AtomicBool>) -> SocketAddr {
        let monitor = bind(([127, 0, 0, 1], 0).into()).await.unwrap();
        let (address, mut registry) = (monitor.address().unwrap(), Registry::default());
        let backlog = Gauge::<i64>::default();
        backlog.set(7);
        registry.register("backlog", "Waiting tasks", backlog);
        let health = move || well.load(Ordering::SeqCst).then_some(()).ok_or("no broker".into());
        tokio::spawn(monitor.serve(registry, health));
        address
    }

    async fn send(address: SocketAddr, request: &str) -> String {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    #[tokio::test]
    async fn health_gives_the_reason_and_metrics_the_values() {
        let well = Arc::new(AtomicBool::new(true));
        let address = start(well.clone()).await;
        let health = "GET /health HTTP/1.1\r\nHost: a\r\n\r\n";
        assert!(send(address, health).await.starts_with("HTTP/1.1 200 "));
        well.store(false, Ordering::SeqCst);
        let ill = send(address, health).await;
        assert!(ill.starts_with("HTTP/1.1 503 ") && ill.ends_with("\r\n\r\nno broker\n"), "{ill}");
        assert!(send(address, "GET /metrics?a HTTP/1.0\n\n").await.contains("\nbacklog 7\n"));
    }

    #[tokio::test]
    async fn a_bad_request_is_refused_and_a_silent_one_holds_nobody_up() {
        let address = start(Arc::default()).await;
        let _silent = TcpStream::connect(address).await.unwrap();
        let endless = format!("GET /health HTTP/1.1\r\nA: {}", "a".repeat(9000));
        for (request, status) in [
            ("GET / HTTP/1.1\r\n\r\n", "404"),
            ("POST /health HTTP/1.1\r\n\r\n", "405"),
            ("hello\n\n", "400"),
            (&endless, "400"),
        ] {
            assert_eq!(&send(address, request).await[9..12], status);
        }
    }
}
