//! TLS: the server's certificate, and the cryptography that webhooks use too.

use std::{fmt::Display, fs, path::Path, sync::Arc};

use hostq_shared::text;
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

use crate::Error;

#[expect(deprecated, reason = "the link to the broker uses ring too, and one provider will do")]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let unusable = |path: &Path, why: &dyn Display| {
        Error::Invalid(format!("cannot use {} for TLS: {why}", path.display()))
    };
    let read = |path: &Path| {
        let bytes = fs::read(path).map_err(|why| unusable(path, &why))?;
        text::decode(&bytes).map_err(|why| unusable(path, &why))
    };
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(cert)?.as_bytes()).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| unusable(cert, &"it holds no certificate in PEM form"))?;
    let private = PrivateKeyDer::from_pem_slice(read(key)?.as_bytes())
        .map_err(|_| unusable(key, &"it holds no unencrypted private key in PEM form"))?;
    let config = ServerConfig::builder_with_provider(provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, private));
    Ok(Arc::new(config.map_err(|why| unusable(cert, &why))?).into())
}
