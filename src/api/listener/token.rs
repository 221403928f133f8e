//! Checking a request's credentials.

use axum::http::{HeaderMap, header::AUTHORIZATION};
use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

#[derive(Clone, Debug)]
pub struct Token(SecretString);

impl Token {
    pub fn new(secret: SecretString) -> Self {
        Self(secret)
    }

    /// It may come as a bearer token or, as Riak's clients send it, as any user's password.
    pub fn admits(&self, headers: &HeaderMap) -> bool {
        let header = headers.get(AUTHORIZATION);
        let header = header.and_then(|header| str::from_utf8(header.as_bytes()).ok());
        let is_ours = |given: &[u8]| given.ct_eq(self.0.expose_secret().as_bytes()).into();
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, given)) if scheme.eq_ignore_ascii_case("bearer") => {
                is_ours(given.trim().as_bytes())
            }
            Some((scheme, given)) if scheme.eq_ignore_ascii_case("basic") => {
                let pair = STANDARD.decode(given.trim()).unwrap_or_default();
                let password = pair.splitn(2, |&byte| byte == b':').nth(1);
                password.is_some_and(is_ours)
            }
            _ => false,
        }
    }
}
