//! A private certificate authority, made with `openssl`.

use std::process::Command;

use tempfile::TempDir;

use crate::support::{run, scratch_dir};

pub struct Authority(TempDir);

/// The paths of a certificate and its key.
pub struct Identity {
    pub cert_file: String,
    pub key_file: String,
}

impl Authority {
    pub fn new() -> Self {
        let authority = Self(scratch_dir());
        authority.make("ca", &[]);
        authority
    }

    pub fn ca_file(&self) -> String {
        self.path("ca.pem")
    }

    /// `alternative_name` is such as `IP:127.0.0.1`.
    pub fn issue(&self, name: &str, alternative_name: &str) -> Identity {
        let names = format!("subjectAltName={alternative_name}");
        let not_an_authority = "basicConstraints=critical,CA:FALSE";
        let signing = ["-CA", "ca.pem", "-CAkey", "ca.key"];
        self.make(name, &[signing, ["-addext", &names, "-addext", not_an_authority]].concat())
    }

    fn make(&self, name: &str, arguments: &[&str]) -> Identity {
        let cert_file = self.path(&format!("{name}.pem"));
        let key_file = self.path(&format!("{name}.key"));
        let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        run(Command::new("openssl")
            .current_dir(self.0.path())
            .args(common.split(' '))
            .args(["-subj", &format!("/CN={name}")])
            .args(["-out", &cert_file, "-keyout", &key_file])
            .args(arguments))
        .ok();
        Identity { cert_file, key_file }
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).to_str().unwrap().into()
    }
}

impl Identity {
    /// As the keys of a `tls` section.
    pub fn toml(&self) -> String {
        format!("cert_file = '{}'\nkey_file = '{}'\n", self.cert_file, self.key_file)
    }
}
