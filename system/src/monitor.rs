//! The HTTP endpoint of a long-running verb: `/metrics` and `/health`, and nothing else.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

const CONNECTIONS: usize = 32;
const REQUEST_BYTES: usize = 8 * 1024;
const CONNECTION_LIMIT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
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
        let pages = pages(registry, health);
        // Not `axum::serve`, which bounds neither the number of connections nor their time.
        let mut connections = JoinSet::new();
        loop {
            if connections.len() >= CONNECTIONS {
                connections.join_next().await;
            }
            match self.0.accept().await {
                Ok((stream, _)) => {
                    connections.spawn(timeout(CONNECTION_LIMIT, answer(stream, pages.clone())));
                }
                // Most often the process is out of descriptors, which trying at once cannot cure.
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }
}

fn pages(
    registry: Registry,
    health: impl Fn() -> Result<(), String> + Send + Sync + 'static,
) -> Router {
    let (registry, health) = (Arc::new(registry), Arc::new(health));
    Router::new()
        .route("/metrics", get(move || async move { metrics_page(&registry) }))
        .route("/health", get(move || async move { health_page(health()) }))
        .method_not_allowed_fallback(refusal)
        .fallback(refusal)
}

fn metrics_page(registry: &Registry) -> Response {
    let mut text = String::new();
    match encode(&mut text, registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")).into_response(),
    }
}

fn health_page(health: Result<(), String>) -> (StatusCode, String) {
    match health {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}

async fn refusal(method: Method) -> Response {
    if method == Method::GET || method == Method::HEAD {
        (StatusCode::NOT_FOUND, "there are /metrics and /health\n").into_response()
    } else {
        let allow = [(header::ALLOW, "GET, HEAD")];
        (StatusCode::METHOD_NOT_ALLOWED, allow, "use GET\n").into_response()
    }
}

/// Answers one request, and closes the connection.
async fn answer(mut stream: TcpStream, pages: Router) -> io::Result<()> {
    // hyper has answered a malformed request by the time that it reports it.
    let _ = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_buf_size(REQUEST_BYTES)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(pages))
        .await;
    stream.shutdown().await?;
    // Closing with input unread would reset the connection, and the answer with it.
    tokio::io::copy(&mut stream.take(REQUEST_BYTES as u64), &mut tokio::io::sink()).await.map(drop)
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
            ("POST / HTTP/1.1\r\n\r\n", "405"),
            ("hello\n\n", "400"),
            (&endless, "431"),
        ] {
            assert_eq!(&send(address, request).await[9..12], status);
        }
    }

    #[tokio::test]
    async fn clients_that_never_finish_are_cut_off_and_make_room() {
        let (address, mut slow) = (start(Arc::default()).await, Vec::new());
        for _ in 0..CONNECTIONS {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(b"GET /health HT").await.unwrap();
            slow.push(stream);
        }
        let answered = async {
            assert!(send(address, "GET /metrics HTTP/1.1\r\n\r\n").await.contains("backlog 7"));
            for stream in &mut slow {
                assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
            }
        };
        timeout(20 * CONNECTION_LIMIT, answered).await.unwrap();
    }
}
