//! Riak's HTTP API, over the embedded store.

mod conditions;
mod listing;
mod objects;
mod props;
mod render;
mod reply;
mod route;
mod tokens;

use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use axum::{
    http::{
        HeaderValue, Method, Request, StatusCode,
        header::{ALLOW, WWW_AUTHENTICATE},
    },
    response::Response,
};
use tokio_util::sync::CancellationToken;

use reply::{Failure, Reply};
use route::{Params, Route};

use super::listener::{Audience, BodyBudget, Listener, Paced, Token};
use crate::{
    config::{Config, StoreConfig},
    store::embedded::Embedded,
};

struct Api {
    store: Arc<Embedded>,
    token: Option<Token>,
    bodies: BodyBudget,
}

/// Binds the data address, and returns the future that serves it until `stop`.
pub async fn serve(
    store: Arc<Embedded>,
    config: Arc<Config>,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + Send + 'static> {
    let StoreConfig::Embedded(section) = &config.store else {
        bail!("only the embedded store serves Riak's HTTP API");
    };
    let token = section.token.as_ref().map(|token| token.reveal()).transpose();
    let token = token.map_err(|problem| anyhow!(problem)).context("store.token")?;
    let api = Arc::new(Api {
        store,
        token: token.map(Token::new),
        bodies: BodyBudget::new(config.limits.max_object),
    });
    let listener = Listener::bind(section.listen, section.tls.as_ref()).await?;
    tracing::info!("serving Riak's HTTP API on {}", listener.address());
    let handle = move |request| {
        let api = api.clone();
        async move { api.answer(request).await.unwrap_or_else(Response::from) }
    };
    Ok(listener.serve_with(Audience::Programs, handle, stop))
}

impl Api {
    async fn answer(&self, request: Request<Paced>) -> Reply {
        let (head, body) = request.into_parts();
        if self.token.as_ref().is_some_and(|token| !token.admits(&head.headers)) {
            let mend =
                "send store.token as a bearer token, or as the password of basic authentication";
            let mut response = Response::from(Failure::new(StatusCode::UNAUTHORIZED, mend));
            let challenge = HeaderValue::from_static("Basic realm=\"rabl\"");
            response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            return Ok(response);
        }
        let route = Route::parse(head.uri.path())?;
        let params = Params::parse(head.uri.query(), route.parameters())?;
        let allowed = route.methods();
        let method = match head.method {
            Method::HEAD => &Method::GET,
            ref method => method,
        };
        match (route, method) {
            (Route::Object(id), &Method::GET) => self.get(&id, &head.headers, &params),
            (Route::Object(id), &Method::PUT | &Method::POST) => {
                self.put(id, &head.headers, &params, body).await
            }
            (Route::Object(id), &Method::DELETE) => self.delete(id, &head.headers).await,
            (Route::Keys(bucket), &Method::POST) => {
                self.post(bucket, &head.headers, &params, body).await
            }
            (Route::Keys(bucket), &Method::GET) => self.list_keys(bucket, &params).await,
            (Route::Buckets(kind), &Method::GET) => self.list_buckets(&kind, &params).await,
            (Route::Index(bucket, path), &Method::GET) => self.query(bucket, &path, &params).await,
            (Route::Props(bucket), &Method::GET) => Ok(self.get_props(&bucket)),
            (Route::Props(bucket), &Method::PUT) => self.put_props(&bucket, body).await,
            (Route::Props(bucket), &Method::DELETE) => self.reset_props(&bucket).await,
            (Route::TypeProps(kind), &Method::GET) => Ok(props::of_type(&kind)),
            (Route::Ping, &Method::GET) => Ok(reply::with_body(StatusCode::OK, "text/html", "OK")),
            (Route::Root, &Method::GET) => Ok(route::resources()),
            _ => {
                let mend = format!("this path takes only {allowed}");
                let mut response =
                    Response::from(Failure::new(StatusCode::METHOD_NOT_ALLOWED, mend));
                response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
                Ok(response)
            }
        }
    }
}
