//! What a client's write does to an object, and what the store refuses. No I/O.

use super::{buckets::Policy, index, large, view::View};
use crate::{
    clock::micros,
    object::{Bucket, Clock, Content, MAX_NAME_BYTES, Name, Object, ObjectId, Site, Write},
    store::{Result, StoreError},
};

/// Riak's default. A peer's siblings are always taken, or sites could not converge.
const MAX_SIBLINGS: usize = 100;

/// A client's write.
pub struct Put {
    pub id: ObjectId,
    /// `None` deletes.
    pub content: Option<Content>,
    pub context: Context,
    /// Asked about the key's state at the very moment of the write.
    pub condition: Option<Condition>,
}

pub type Condition = Box<dyn FnOnce(&View) -> bool + Send>;

/// Which versions a write supersedes.
pub enum Context {
    /// Those that the client had read.
    Read(Clock),
    /// The client did not say. A value joins the siblings where the bucket shows them. Any other
    /// write supersedes what this site holds.
    Absent,
    Everything,
}

pub enum Outcome {
    /// The key as the write left it.
    Written(View),
    NothingToDelete,
    ConditionFailed,
}

/// Who writes here.
pub struct Author {
    pub actor: Name,
    pub site: Site,
    pub max_object_bytes: usize,
}

impl Author {
    /// The object that results from writing `content` over `held`.
    pub fn write(
        &self,
        held: &Object,
        content: Option<Content>,
        context: Context,
        policy: Policy,
        now_us: u64,
    ) -> Result<Object> {
        let context = match context {
            Context::Read(clock) => clock,
            Context::Absent if policy.allow_mult && content.is_some() => Clock::default(),
            Context::Absent | Context::Everything => held.clock.clone(),
        };
        if context.counter(&self.actor) > held.clock.counter(&self.actor) {
            return Err(StoreError::Refused(
                "the vclock names writes that were never made; read the key, and send the vclock that comes with it".into(),
            ));
        }
        // A write must not lose to one that was already here, whatever that one's clock said.
        let rivals = held.siblings.iter();
        let rivals =
            rivals.filter(|rival| !rival.dot.as_ref().is_some_and(|dot| context.covers(dot)));
        let after_rivals_us = rivals.map(|rival| rival.time_us.saturating_add(1)).max();
        let ttl = policy.ttl.filter(|_| content.is_some());
        let write = Write {
            content,
            context,
            time_us: now_us.max(after_rivals_us.unwrap_or(0)),
            origin: self.site.clone(),
            expires_us: ttl.map(|ttl| now_us.saturating_add(micros(ttl))),
        };
        let mut object = held.clone();
        object.write(&self.actor, write);
        self.check_growth(held, &object, policy)?;
        Ok(object)
    }

    fn check_growth(&self, held: &Object, object: &Object, policy: Policy) -> Result<()> {
        let count = object.siblings.len();
        let too_much = count > MAX_SIBLINGS
            || (count > 1 && large::full_size(object) > self.max_object_bytes.saturating_mul(2));
        if too_much && count > held.siblings.len() {
            let mend = if policy.allow_mult {
                "resolve them: read the key, and write it with the vclock that comes with it"
            } else {
                "write it with a fresh vclock, or with none"
            };
            return Err(StoreError::Refused(format!(
                "{} would have {count} concurrent versions, past the limit of {MAX_SIBLINGS} or of twice limits.max_object in all; {mend}",
                object.id
            )));
        }
        Ok(())
    }

    /// Whether the store can hold a peer's object.
    pub fn check_object(&self, object: &Object) -> Result<()> {
        check_id(&object.id)?;
        object
            .siblings
            .iter()
            .try_for_each(|sibling| self.check_content(&object.id, &sibling.content))
    }

    pub fn check_content(&self, id: &ObjectId, content: &Content) -> Result<()> {
        if index::size(id, content) > index::MAX_BYTES {
            return Err(StoreError::Refused(format!(
                "its index entries, each of which repeats the bucket, field and key, take over {} bytes; use fewer terms or shorter names",
                index::MAX_BYTES
            )));
        }
        for (name, _) in &content.meta {
            check_name("name of a metadata entry", name, 1)?;
        }
        if content.value.len() > self.max_object_bytes {
            return Err(StoreError::Refused(format!(
                "the value has {} bytes and the limit is {}; store less, or raise limits.max_object",
                content.value.len(),
                self.max_object_bytes
            )));
        }
        Ok(())
    }
}

fn check_name(what: &str, name: &[u8], min_bytes: usize) -> Result<()> {
    if (min_bytes..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(StoreError::Refused(format!(
        "the {what} has {} bytes; use 1 to {MAX_NAME_BYTES}",
        name.len()
    )))
}

pub fn check_bucket(bucket: &Bucket) -> Result<()> {
    check_name("bucket type", &bucket.kind, 0)?;
    check_name("bucket name", &bucket.name, 1)
}

pub fn check_id(id: &ObjectId) -> Result<()> {
    check_bucket(&id.bucket)?;
    check_name("key", &id.key, 1)
}
