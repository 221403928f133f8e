//! Filters: CEL expressions that choose which events a consumer gets.
//!
//! CEL's `&&` and `||` give an answer despite an unknown operand whenever the other decides. That
//! serves twice. A key is ruled out before its object is fetched, and a delete, which has no
//! content, is dropped only if no content could have matched.

mod compile;
mod facts;
#[cfg(test)]
mod tests;

use cel::{Context, ExecutionError, IdedExpr, Value};

pub use compile::BadFilter;
use facts::Facts;

use super::event::State;
use crate::object::{Bucket, Name};

pub struct Filter {
    expression: IdedExpr,
    functions: Context<'static, 'static>,
}

impl Filter {
    /// Whether any state of this key, or of any key in the bucket, could match.
    pub fn may_match(&self, bucket: &Bucket, key: Option<&Name>) -> bool {
        self.run(&Facts::of_name(bucket, key)) != Ok(Value::Bool(false))
    }

    pub fn matches(&self, state: &State) -> bool {
        if state.values.is_empty() {
            return self.run(&Facts::of(state, None)) != Ok(Value::Bool(false));
        }
        state.values.iter().any(|content| {
            // A value too costly to judge is passed on, not lost.
            matches!(
                self.run(&Facts::of(state, Some(content))),
                Ok(Value::Bool(true)) | Err(ExecutionError::IterationBudgetExceeded { .. })
            )
        })
    }

    fn run(&self, facts: &Facts) -> cel::ResolveResult {
        facts.evaluate(&self.expression, &self.functions)
    }
}
