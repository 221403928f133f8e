//! The variables that a filter sees. Each is worked out only if the expression asks for it.

use std::{collections::HashMap, sync::OnceLock};

use cel::{
    Context, IdedExpr,
    common::{
        types::{
            CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
        },
        value::{CowVal, Val},
    },
    context::VariableResolver,
};
use serde_json::{Value as Json, value::RawValue};

use crate::{
    feed::event::{State, meta_as_text},
    object::{Bucket, Content, Name},
};

pub(super) const VARIABLES: [&str; 10] = [
    "bucket",
    "bucket_type",
    "key",
    "origin",
    "deleted",
    "size",
    "content_type",
    "meta",
    "value",
    "json",
];

type Parsed = Option<Box<dyn Val>>;

/// What is known of an event. To use anything else is an error in CEL.
pub(super) struct Facts<'a> {
    bucket: &'a Bucket,
    key: Option<&'a Name>,
    state: Option<&'a State>,
    content: Option<&'a Content>,
    json: OnceLock<Parsed>,
    /// Most filters read a field or two, so the rest of the value is only skipped over.
    json_fields: OnceLock<HashMap<&'a str, (&'a RawValue, OnceLock<Parsed>)>>,
}

impl<'a> Facts<'a> {
    pub fn of_name(bucket: &'a Bucket, key: Option<&'a Name>) -> Self {
        let (json, json_fields) = Default::default();
        Self { bucket, key, state: None, content: None, json, json_fields }
    }

    pub fn of(state: &'a State, content: Option<&'a Content>) -> Self {
        Self { state: Some(state), content, ..Self::of_name(&state.id.bucket, Some(&state.id.key)) }
    }

    pub fn evaluate(&self, expression: &IdedExpr, functions: &Context) -> cel::ResolveResult {
        let mut scope = functions.new_inner_scope();
        scope.set_variable_resolver(self);
        scope.resolve(expression)
    }

    fn json_field(&self, name: &str) -> Option<&(dyn Val + 'static)> {
        let value = &self.content?.value;
        let fields = self.json_fields.get_or_init(|| {
            let fields: HashMap<_, _> = serde_json::from_slice(value).unwrap_or_default();
            fields.into_iter().map(|(name, text)| (name, (text, OnceLock::new()))).collect()
        });
        let (text, parsed) = fields.get(name)?;
        parsed.get_or_init(|| parse(text.get().as_bytes())).as_deref()
    }
}

impl VariableResolver for Facts<'_> {
    /// For `a.b.c`, CEL asks for that name, then for `a.b`, and then for `a`.
    fn resolve<'b>(&'b self, name: &str) -> Option<CowVal<'b, 'b>> {
        let text = |bytes: &'b [u8]| CowVal::owned(CelString::from(String::from_utf8_lossy(bytes)));
        Some(match name {
            "bucket" => text(&self.bucket.name),
            "bucket_type" if self.bucket.is_typed() => text(&self.bucket.kind),
            "bucket_type" => text(b"default"),
            "key" => text(self.key?),
            "origin" => text(self.state?.origin.as_deref().unwrap_or_default().as_bytes()),
            "deleted" => CowVal::owned(CelBool::from(self.state?.values.is_empty())),
            "size" => CowVal::owned(CelInt::from(self.content?.value.len() as i64)),
            "content_type" => text(&self.content?.content_type),
            "value" => text(&self.content?.value),
            "meta" => {
                let meta = meta_as_text(self.content?).into_iter();
                CowVal::Owned(to_cel(meta.collect()))
            }
            "json" => {
                let value = &self.content?.value;
                CowVal::Borrowed(self.json.get_or_init(|| parse(value)).as_deref()?)
            }
            _ => {
                let field = name.strip_prefix("json.").filter(|field| !field.contains('.'))?;
                CowVal::Borrowed(self.json_field(field)?)
            }
        })
    }
}

fn parse(text: &[u8]) -> Parsed {
    serde_json::from_slice(text).ok().map(to_cel)
}

/// Whole numbers become CEL's `int`, so that they mix with literals in arithmetic.
fn to_cel(json: Json) -> Box<dyn Val> {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(flag) => Box::new(CelBool::from(flag)),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => Box::new(CelInt::from(signed)),
            (_, Some(unsigned)) => Box::new(CelUInt::from(unsigned)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Json::String(text) => Box::new(CelString::from(text)),
        Json::Array(items) => {
            Box::new(CelList::from(items.into_iter().map(to_cel).collect::<Vec<_>>()))
        }
        Json::Object(fields) => {
            let fields =
                fields.into_iter().map(|(name, json)| (CelMapKey::from(name), to_cel(json)));
            Box::new(CelMap::from(fields.collect::<HashMap<_, _>>()))
        }
    }
}
