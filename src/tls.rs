//! TLS settings from PEM files. A server's certificate is always verified.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::config::{ClientTls, ServerTls};

/// The one provider for every TLS connection, in or out.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds without cmake")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Trusts the given authority alone, or else the system's. Blocks.
pub fn client_config(tls: &ClientTls) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &tls.ca_file {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    match (&tls.cert_file, &tls.key_file) {
        (Some(cert_file), Some(key_file)) => builder
            .with_client_auth_cert(certificates(cert_file)?, private_key(key_file)?)
            .with_context(|| {
                format!("{} is not the key of {}", key_file.display(), cert_file.display())
            }),
        _ => Ok(builder.with_no_client_auth()),
    }
}

/// Blocks.
pub fn server_config(tls: &ServerTls) -> Result<ServerConfig> {
    let renewable = Renewable { last_good: Mutex::new(identity(tls)?), files: tls.clone() };
    Ok(ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(renewable)))
}

/// Reads its files at each handshake. Halfway through a renewal they do not match.
#[derive(Debug)]
struct Renewable {
    files: ServerTls,
    last_good: Mutex<Arc<CertifiedKey>>,
}

impl ResolvesServerCert for Renewable {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        match identity(&self.files) {
            Ok(current) => *self.last_good.lock() = current,
            Err(error) => tracing::debug!("the earlier certificate is served: {error:#}"),
        }
        Some(self.last_good.lock().clone())
    }
}

fn identity(tls: &ServerTls) -> Result<Arc<CertifiedKey>> {
    let (cert_file, key_file) = (tls.cert_file.display(), tls.key_file.display());
    let (chain, key) = (certificates(&tls.cert_file)?, private_key(&tls.key_file)?);
    CertifiedKey::from_der(chain, key, &provider())
        .map(Arc::new)
        .with_context(|| format!("{cert_file} must start with the certificate for {key_file}"))
}

pub fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain =
        chain.with_context(|| format!("cannot read the certificates in {}", file.display()))?;
    ensure!(!chain.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(chain)
}

pub fn private_key(file: &Path) -> Result<PrivateKeyDer<'static>> {
    let pem = std::fs::read(file)
        .with_context(|| format!("cannot read the key in {}", file.display()))?;
    // The parser's own error may quote the file.
    PrivateKeyDer::from_pem_slice(&pem)
        .ok()
        .with_context(|| format!("{} holds no unencrypted PEM key", file.display()))
}
