//! Where the database is and how to trust it, from a libpq connection URI.

use std::{
    collections::HashMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Error, Result, bail};
use percent_encoding::percent_decode_str;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use secrecy::ExposeSecret;
use tokio_postgres::{
    Client, Connection, Socket,
    config::{Host, SslMode, TargetSessionAttrs},
    tls::MakeTlsConnect,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::PostgresConfig,
    tls::{certificates, private_key, provider},
};

/// The options that the driver leaves to us.
const TLS_OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

const EACH_HOST_TIMEOUT: Duration = Duration::from_secs(3);

type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;

pub struct Address {
    driver: tokio_postgres::Config,
    tls: MakeRustlsConnect,
}

impl Address {
    /// Reads the secrets and certificates that the config names.
    pub fn resolve(config: &PostgresConfig) -> Result<Self> {
        let url = config.url.reveal().map_err(Error::msg)?;
        let (url, options) = TlsOptions::split_off(url.expose_secret())?;
        let mut driver: tokio_postgres::Config = url.parse()?;
        if driver.get_hosts().is_empty() && driver.get_hostaddrs().is_empty() {
            bail!("it names no host; for a Unix socket, end it with ?host=/run/postgresql");
        }
        if let Some(password) = &config.password {
            driver.password(password.reveal().map_err(Error::msg)?.expose_secret());
        } else if let (None, Ok(password)) = (driver.get_password(), env::var("PGPASSWORD")) {
            driver.password(password);
        }
        if driver.get_application_name().is_none() {
            driver.application_name("rabl");
        }
        if driver.get_keepalives_interval().is_none() {
            driver
                .keepalives_idle(Duration::from_secs(5))
                .keepalives_interval(Duration::from_secs(2))
                .keepalives_retries(5);
        }
        if driver.get_tcp_user_timeout().is_none() {
            driver.tcp_user_timeout(Duration::from_secs(30));
        }
        if driver.get_hosts().len().max(driver.get_hostaddrs().len()) > 1 {
            // Neither a standby nor a host that is silent may hide the primary.
            driver.target_session_attrs(TargetSessionAttrs::ReadWrite);
            let timeout = driver.get_connect_timeout().copied();
            driver.connect_timeout(timeout.unwrap_or(EACH_HOST_TIMEOUT));
        }

        let (mode, verifier) = options.trust()?;
        let is_socket = |host: &Host| matches!(host, Host::Unix(_));
        let sockets_only =
            driver.get_hostaddrs().is_empty() && driver.get_hosts().iter().all(is_socket);
        driver.ssl_mode(if sockets_only { SslMode::Disable } else { mode });
        Ok(Self { driver, tls: MakeRustlsConnect::new(options.client_config(verifier)?) })
    }

    /// Where TLS is optional and the server refuses us with it, this tries without, as libpq does.
    pub async fn connect(
        &self,
    ) -> Result<(Client, Connection<Socket, Stream>), tokio_postgres::Error> {
        match self.driver.connect(self.tls.clone()).await {
            Err(refusal) if self.driver.get_ssl_mode() == SslMode::Prefer => {
                let mut plain = self.driver.clone();
                plain.ssl_mode(SslMode::Disable).connect(self.tls.clone()).await.or(Err(refusal))
            }
            connected => connected,
        }
    }
}

struct TlsOptions(HashMap<String, String>);

impl TlsOptions {
    fn split_off(url: &str) -> Result<(String, Self)> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            bail!("write it as postgres://USER@HOST:PORT/DATABASE");
        }
        // A password may hold a question mark, and an option an at sign.
        let path = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
        let options = url[path..].find('?').map_or(url.len(), |offset| path + offset);
        let host = url[..options].find('@').unwrap_or(0);
        let Some(mark) = url[host..].find('?').map(|offset| host + offset) else {
            return Ok((url.into(), Self(HashMap::new())));
        };
        let (mut ours, mut others) = (HashMap::new(), Vec::new());
        for option in url[mark + 1..].split('&') {
            match option.split_once('=') {
                Some((name, value)) if TLS_OPTIONS.contains(&name) => {
                    let value = percent_decode_str(value).decode_utf8_lossy();
                    ours.insert(name.into(), value.into());
                }
                _ => others.push(option),
            }
        }
        Ok((format!("{}?{}", &url[..mark], others.join("&").replace('@', "%40")), Self(ours)))
    }

    /// An option from the URI, or else from libpq's variable for it.
    fn get(&self, name: &str) -> Option<String> {
        let variable = || env::var(format!("PG{}", name.to_uppercase())).ok();
        self.0.get(name).cloned().or_else(variable).filter(|value| !value.is_empty())
    }

    fn file(&self, name: &str, usual: &str) -> Option<PathBuf> {
        let usual = || Some(env::home_dir()?.join(".postgresql").join(usual));
        let given = self.get(name).map(PathBuf::from);
        given.or_else(|| usual().filter(|path| path.exists()))
    }

    fn trust(&self) -> Result<(SslMode, Verifier)> {
        let root_file = self.file("sslrootcert", "root.crt");
        let system = root_file.as_deref() == Some(Path::new("system"));
        let usual_mode = if system { "verify-full" } else { "prefer" };
        let mode = self.get("sslmode").unwrap_or_else(|| usual_mode.into());
        let driver_mode = match mode.as_str() {
            _ if system && mode != "verify-full" => {
                bail!("sslrootcert=system needs sslmode=verify-full");
            }
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                bail!(
                    "sslmode {mode:?} is unknown; use disable, allow, prefer, require, verify-ca or verify-full"
                );
            }
        };
        let roots = match root_file {
            _ if driver_mode != SslMode::Require => None,
            _ if system => Some(rustls_native_certs::load_native_certs().certs),
            Some(path) => Some(certificates(&path)?),
            None if mode == "require" => None,
            None => {
                bail!(
                    "sslmode={mode} needs a root certificate; add sslrootcert=FILE or sslrootcert=system"
                );
            }
        };
        let verifier = Verifier {
            roots,
            check_name: mode == "verify-full",
            algorithms: provider().signature_verification_algorithms,
        };
        Ok((driver_mode, verifier))
    }

    fn client_config(&self, verifier: Verifier) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.file("sslcert", "postgresql.crt") {
            None => builder.with_no_client_auth(),
            Some(chain) => {
                let key = self.file("sslkey", "postgresql.key");
                let key = key.context("sslcert needs its key; add sslkey=FILE")?;
                builder
                    .with_client_auth_cert(certificates(&chain)?, private_key(&key)?)
                    .context("sslkey is not the key of sslcert")?
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(config)
    }
}

/// Checks as much as the `sslmode` asks for: nothing, the chain, or the chain and the name.
#[derive(Debug)]
struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// The dates are checked before anything else.
fn is_out_of_date(error: &rustls::Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        )
    )
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(presented)?;
            let mut anchors = RootCertStore::empty();
            anchors.add_parsable_certificates(roots.iter().cloned());
            let algorithms = self.algorithms.all;
            let chained = verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &anchors,
                intermediates,
                now,
                algorithms,
            );
            match chained {
                // libpq accepts a self-signed certificate that is given as its own root.
                Err(error) if roots.contains(presented) && !is_out_of_date(&error) => {}
                chained => chained?,
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
