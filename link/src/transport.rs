//! The socket under a connection: TCP, and TLS for an `amqps://` address.

use std::io;

use async_compat::Compat;
use lapin::{
    tcp::{AsyncTcpStream, RustlsConnector, RustlsConnectorConfig},
    uri::{AMQPScheme, AMQPUri},
};
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{net::TcpStream, task::spawn_blocking, time::timeout};

use crate::{
    BrokerError, BrokerErrorKind,
    broker::{Tls, address},
    broker_error,
    diagnosis::explain,
};

pub(super) type Socket = AsyncTcpStream<Compat<TcpStream>>;

pub(super) async fn connect(uri: &AMQPUri, tls: &Tls) -> Result<Socket, BrokerError> {
    let connector = match uri.scheme {
        AMQPScheme::AMQP => None,
        AMQPScheme::AMQPS => {
            let tls = tls.clone();
            // It reads the system's CA store from disk.
            let made = spawn_blocking(move || connector(&tls)).await;
            Some(made.unwrap_or_else(|error| Err(error.to_string())).map_err(|why| {
                let message = format!("cannot use TLS with the broker at {}: {why}", address(uri));
                broker_error(BrokerErrorKind::Tls, message)
            })?)
        }
    };
    let host = uri.authority.host.as_str();
    let connecting = async {
        let tcp = TcpStream::connect((host, uri.authority.port)).await?;
        tcp.set_nodelay(true)?;
        let socket = Socket::Plain(Compat::new(tcp));
        match &connector {
            Some(connector) => socket.into_rustls(connector, host).await,
            None => Ok(socket),
        }
    };
    let socket: io::Result<Socket> = match uri.query.connection_timeout() {
        Some(limit) => timeout(limit, connecting).await.unwrap_or_else(|late| Err(late.into())),
        None => connecting.await,
    };
    socket.map_err(|error| explain(uri, &error.into()))
}

/// lapin's own connector fails on a system with no CA store, even when it is given a CA.
fn connector(tls: &Tls) -> Result<RustlsConnector, String> {
    let mut config = match RustlsConnectorConfig::new_with_native_certs() {
        Ok(with_system_store) => with_system_store,
        Err(_) if tls.ca.is_some() => RustlsConnectorConfig::default(),
        Err(error) => {
            return Err(format!(
                "this machine has no CA store ({error}); set tls.ca, or install ca-certificates"
            ));
        }
    };
    if let Some(ca) = &tls.ca {
        let added = certificates(ca).and_then(|ca| config.add_root_certificates(ca));
        added.map_err(|error| format!("tls.ca is not valid: {error}"))?;
    }
    let Some((chain, key)) = &tls.identity else {
        return config.connector_with_no_client_auth().map_err(|error| error.to_string());
    };
    let chain = certificates(chain).map_err(|error| format!("tls.cert is not valid: {error}"))?;
    // The parser's own words could quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "tls.key is not valid")?;
    config
        .connector_with_single_cert(chain, key)
        .map_err(|error| format!("tls.cert and tls.key are not a valid pair: {error}"))
}

fn certificates(pem: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem.as_bytes());
    certificates.collect::<Result<_, _>>().map_err(|error| io::Error::other(error.to_string()))
}
