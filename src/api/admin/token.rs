//! The admin token: from the config or made here, and kept where only the daemon's user can read it.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use axum::{
    extract::{Request, State},
    http::{
        HeaderValue, StatusCode,
        header::{CACHE_CONTROL, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS},
    },
    middleware::Next,
    response::{IntoResponse, Response},
};
use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

use super::ApiError;
use crate::{api::listener::Token, clock::random_id, config::Config};

/// Marks a token that the daemon made, so that one taken out of the config does not live on.
const MADE_HERE: &str = "rabl-made-";

pub fn token_file(config: &Config) -> PathBuf {
    config.data_dir.join("admin.token")
}

/// Settles on the token, and writes it where `rablctl` looks.
pub(super) fn publish(config: &Config) -> Result<Token> {
    let file = token_file(config);
    let secret = match &config.admin.token {
        Some(token) => token.reveal().map_err(|problem| anyhow!("`admin.token`: {problem}"))?,
        None => {
            kept(&file).filter(|token| token.starts_with(MADE_HERE)).unwrap_or_else(fresh).into()
        }
    };
    // Left alone if it is right, so that a full disk does not stop a start.
    if kept(&file).as_deref() != Some(secret.expose_secret()) {
        write(&file, &secret).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(Token::new(secret))
}

/// The file's token, unless others could have read it.
fn kept(file: &Path) -> Option<String> {
    let is_private = fs::metadata(file).ok()?.permissions().mode() & 0o077 == 0;
    let text = fs::read_to_string(file).ok().filter(|_| is_private)?;
    Some(text.trim().into())
}

fn fresh() -> String {
    format!("{MADE_HERE}{:016x}{:016x}{:016x}", random_id(), random_id(), random_id())
}

fn write(file: &Path, secret: &SecretString) -> io::Result<()> {
    // A temporary file is for its owner alone.
    let mut draft = NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    writeln!(draft, "{}", secret.expose_secret())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(file).map(drop)?)
}

pub(super) async fn guard(State(token): State<Token>, request: Request, next: Next) -> Response {
    if !token.admits(request.headers()) {
        let refusal = ApiError::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; it is in admin.token in the daemon's data_dir, \
             and goes in as a bearer token or as the password of any user",
        );
        // The challenge makes a browser ask for the token.
        return ([(WWW_AUTHENTICATE, r#"Basic realm="rabl", charset="UTF-8""#)], refusal)
            .into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
