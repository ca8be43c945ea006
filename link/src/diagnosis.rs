//! Why a connection could not be opened, and what to check.

use lapin::uri::{AMQPScheme, AMQPUri};

use crate::{
    broker::address,
    broker_error,
    error::{BrokerError, BrokerErrorKind},
};

pub(super) fn explain(uri: &AMQPUri, error: &lapin::Error) -> BrokerError {
    let (address, user) = (address(uri), &uri.authority.userinfo.username);
    let failure = BrokerError::during(&format!("reach the broker at {address}"), error);
    let said = failure.to_string();
    let about_tls = ["certificate", "alert", "corrupt message", "private key"];
    let (kind, message) = if said.contains("ACCESS_REFUSED") {
        let message = format!(
            "the broker at {address} refused the login: wrong user name or password for {user:?}"
        );
        (BrokerErrorKind::Login, message)
    } else if failure.kind() == BrokerErrorKind::Refused {
        (BrokerErrorKind::Login, said)
    } else if about_tls.iter().any(|words| said.contains(words)) {
        (BrokerErrorKind::Tls, format!("{said} (in the TLS handshake); {}", tls_advice(&said)))
    } else if !was_hung_up_on(error) {
        (failure.kind(), format!("{said}; check the address, and that RabbitMQ is running"))
    } else if uri.scheme == AMQPScheme::AMQPS {
        let advice = "is that its TLS port, and does it accept the client certificate?";
        (failure.kind(), format!("{said}; {advice}"))
    } else {
        (failure.kind(), format!("{said}; is that its AMQP port? For a TLS port, write amqps://"))
    };
    broker_error(kind, message)
}

/// Whether something listens at the address, and did not finish the handshake.
fn was_hung_up_on(error: &lapin::Error) -> bool {
    use std::io::ErrorKind::*;
    match error.kind() {
        lapin::ErrorKind::IOError(io) => matches!(
            io.kind(),
            ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof | InvalidData
        ),
        _ => true,
    }
}

/// `said` has rustls's words for what went wrong.
fn tls_advice(said: &str) -> &'static str {
    if said.contains("not valid for name") {
        "use a name that is in the broker's certificate"
    } else if said.contains("UnknownIssuer") || said.contains("BadSignature") {
        "no CA that this machine trusts signed the broker's certificate, so check tls.ca"
    } else if said.contains("invalid peer certificate") {
        "check the broker's certificate, and this machine's clock"
    } else if said.contains("corrupt message") {
        "is that the broker's TLS port?"
    } else {
        "the broker may want a client certificate from a CA that it trusts: tls.cert and tls.key"
    }
}
