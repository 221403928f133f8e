//! Reading, writing and deleting one key.

use axum::{
    http::{
        HeaderMap, HeaderName, StatusCode,
        header::{CONTENT_TYPE, ETAG, LOCATION},
    },
    response::Response,
};

use super::{
    Api,
    conditions::{Conditions, Verdict},
    render::{self, VCLOCK},
    reply::{self, Failure, Reply},
    route::{self, Params},
    tokens,
};
use crate::{
    api::listener::Paced,
    clock::random_id,
    object::{Bucket, Content, MAX_NAME_BYTES, Name, ObjectId},
    store::embedded::{
        BadTerm, Condition, Context, INDEX_HEADER_PREFIX, Outcome, Put, Term, View, check_id,
    },
};

static IF_NOT_MODIFIED: HeaderName = HeaderName::from_static("x-riak-if-not-modified");

impl Api {
    pub(super) fn get(&self, id: &ObjectId, headers: &HeaderMap, params: &Params) -> Reply {
        let view = self.store.read(id)?;
        let mut shown = view.shown();
        if let Some(vtag) = params.get("vtag")
            && !shown.is_empty()
        {
            let sibling = shown.chunks(1).find(|one| tokens::etag(one) == vtag);
            shown = sibling.ok_or_else(Failure::not_found)?;
        }
        if shown.iter().all(|sibling| sibling.deleted) {
            return Ok(render::absent(&view));
        }
        render::check_acceptable(shown, headers)?;
        match Conditions::of_read(headers).judge(shown) {
            Verdict::Proceed => Ok(render::present(&view, shown, headers)),
            Verdict::NotModified => {
                let mut response = reply::empty(StatusCode::NOT_MODIFIED);
                render::set(response.headers_mut(), ETAG, render::quoted_etag(shown));
                Ok(response)
            }
            Verdict::Failed => Err(precondition_failed()),
        }
    }

    pub(super) async fn put(
        &self,
        id: ObjectId,
        headers: &HeaderMap,
        params: &Params<'_>,
        body: Paced,
    ) -> Reply {
        // The body comes first: closing on a client that is still sending can lose it the answer.
        let (value, _held) = self.bodies.read(body).await?;
        let returns_body = params.flag("returnbody")?;
        let content = Content { value, ..described(headers)? };
        let view = self.write(id, Some(content), headers).await?;
        Ok(match view.shown() {
            _ if !returns_body => reply::empty(StatusCode::NO_CONTENT),
            [] => render::absent(&view),
            shown => render::present(&view, shown, headers),
        })
    }

    /// Stores under a new random key.
    pub(super) async fn post(
        &self,
        bucket: Bucket,
        headers: &HeaderMap,
        params: &Params<'_>,
        body: Paced,
    ) -> Reply {
        let id = bucket.key(format!("{:016x}{:016x}", random_id(), random_id()));
        let location = route::path_of(&id);
        let mut response = self.put(id, headers, params, body).await?;
        *response.status_mut() = StatusCode::CREATED;
        render::set(response.headers_mut(), LOCATION, location);
        Ok(response)
    }

    pub(super) async fn delete(
        &self,
        id: ObjectId,
        headers: &HeaderMap,
    ) -> Result<Response, Failure> {
        self.write(id, None, headers).await?;
        Ok(reply::empty(StatusCode::NO_CONTENT))
    }

    async fn write(
        &self,
        id: ObjectId,
        content: Option<Content>,
        headers: &HeaderMap,
    ) -> Result<View, Failure> {
        check_id(&id)?;
        let clock = |name| {
            let token = headers.get(name).filter(|token| !token.is_empty());
            token.map(|token| tokens::parse_vclock(&id, token.as_bytes())).transpose()
        };
        let (context, unmodified) = (clock(&VCLOCK)?, clock(&IF_NOT_MODIFIED)?);
        let (conditions, by_vclock) = (Conditions::of_write(headers), unmodified.is_some());
        let condition = (by_vclock || !conditions.is_empty()).then(|| -> Condition {
            Box::new(move |view| {
                unmodified.is_none_or(|clock| clock == view.object.clock)
                    && conditions.judge(view.shown()) == Verdict::Proceed
            })
        });
        let put =
            Put { id, content, context: context.map_or(Context::Absent, Context::Read), condition };
        match self.store.write(put).await? {
            Outcome::Written(view) => Ok(view),
            Outcome::NothingToDelete => Err(Failure::not_found()),
            Outcome::ConditionFailed if by_vclock => {
                Err(Failure::new(StatusCode::CONFLICT, "the key has been modified; read it again"))
            }
            Outcome::ConditionFailed => Err(precondition_failed()),
        }
    }
}

fn precondition_failed() -> Failure {
    Failure::new(
        StatusCode::PRECONDITION_FAILED,
        "the key is not in the state that the request's condition names; read it again",
    )
}

/// What a request's headers say about its value.
fn described(headers: &HeaderMap) -> Result<Content, Failure> {
    let content_type = headers.get(CONTENT_TYPE).filter(|value| !value.is_empty());
    let content_type = content_type.ok_or_else(|| {
        Failure::bad("the request has no Content-Type; send one, such as application/octet-stream")
    })?;
    let mut meta = Vec::new();
    for name in headers.keys().filter(|name| render::is_stored(name.as_str())) {
        let values: Vec<_> = headers.get_all(name).iter().map(|value| value.as_bytes()).collect();
        let value = values.join(&b", "[..]);
        if let Some(field) = name.as_str().strip_prefix(INDEX_HEADER_PREFIX) {
            Term::split(&value).try_for_each(|text| check_term(field, text))?;
        }
        meta.push((Name::from(name.as_str()), Name::new(value)));
    }
    // The same headers in another order are the same content.
    meta.sort_unstable();
    Ok(Content { content_type: Name::new(content_type), meta, ..Content::default() })
}

fn check_term(field: &str, text: &[u8]) -> Result<(), Failure> {
    Term::parse(field.as_bytes(), text).map(drop).map_err(|problem| {
        Failure::bad(match problem {
            BadTerm::UnknownType => format!("Unknown field type for field: '{field}'."),
            BadTerm::NotAnInteger => {
                format!("Could not parse field '{field}', value '{}'.", Name::new(text))
            }
            BadTerm::TooLong => {
                format!("an index's name and terms may have {MAX_NAME_BYTES} bytes each")
            }
        })
    })
}
