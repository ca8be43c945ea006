//! Accepting connections, with TLS if there is a certificate.

use std::{net::SocketAddr, time::Duration};

use axum::{Router, extract::Request};
use hostq_admin::settings::ServerSettings;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use nix::sys::socket::{setsockopt, sockopt::TcpUserTimeout};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::{DEFAULT_ADDRESS, Error, tls::acceptor};

const CONNECTIONS: usize = 2048;
const HEAD_BYTES: usize = 64 << 10;
/// For the TLS handshake and a request's head. It also ends a connection that stays idle.
const HEAD_LIMIT: Duration = Duration::from_secs(30);
/// Ends a connection whose reader takes nothing for this long.
const STALL_LIMIT_MS: u32 = 60_000;
const LINGER: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    url: String,
}

impl Listener {
    pub(crate) async fn bind(settings: &ServerSettings) -> Result<Self, Error> {
        let tls = match (&settings.tls_cert, &settings.tls_key) {
            (None, None) => None,
            (None, Some(_)) => return Err(Error::invalid("--tls-key needs --tls-cert")),
            (Some(cert), key) => Some(acceptor(cert, key.as_ref().unwrap_or(cert))?),
        };
        let asked = settings.listen.unwrap_or(DEFAULT_ADDRESS);
        let failed = |error| Error::Invalid(format!("cannot listen on {asked}: {error}"));
        let socket = TcpListener::bind(asked).await.map_err(failed)?;
        let address = socket.local_addr().map_err(failed)?;
        if tls.is_none() && !address.ip().is_loopback() && settings.public_url.is_none() {
            tracing::warn!("tokens cross the network unencrypted; use --tls-cert, or a proxy");
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        Ok(Self { socket, tls, url: format!("{scheme}://{address}") })
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// Not `axum::serve`, which bounds neither the number of connections nor their time.
    pub(crate) async fn serve(self, routes: Router) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, peer)) = self.socket.accept().await else {
                // Most often the process is out of descriptors, which trying at once cannot cure.
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() >= CONNECTIONS {
                continue;
            }
            let _ = stream.set_nodelay(true);
            let _ = setsockopt(&stream, TcpUserTimeout, &STALL_LIMIT_MS);
            let (tls, routes) = (self.tls.clone(), routes.clone());
            connections.spawn(async move {
                let Some(tls) = tls else { return answer(stream, peer, routes).await };
                if let Ok(Ok(stream)) = timeout(HEAD_LIMIT, tls.accept(stream)).await {
                    answer(stream, peer, routes).await;
                }
            });
        }
    }
}

async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr, routes: Router) {
    let service = routes.map_request(move |mut request: Request<_>| {
        request.extensions_mut().insert(peer);
        request
    });
    // hyper has answered a malformed request by the time that it reports it.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(&mut stream), TowerToHyperService::new(service))
        .await;
    // Closing with a refused body unread would reset the connection, and the refusal with it.
    let linger = async {
        let _ = stream.shutdown().await;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}
