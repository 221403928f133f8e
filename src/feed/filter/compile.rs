//! Refusing a bad filter, with its place, before it can silently match nothing.
//!
//! The `cel` crate checks only syntax. Names are checked here, and types by trying each operation
//! on a sample event.

use std::{str::FromStr, sync::Arc};

use cel::{
    Context, Env, ExecutionError, IdedExpr, RuntimeOptions, Value,
    common::{
        ast::{EntryExpr, Expr, LiteralValue},
        types::{CelBool, CelInt, CelString, INT_TYPE, STRING_TYPE},
        value::CowVal,
    },
    extensions,
};
use regex::Regex;

use super::{
    Filter,
    facts::{Facts, VARIABLES},
};
use crate::{
    feed::event::State,
    object::{Bucket, Content},
};

const MAX_SOURCE_BYTES: usize = 8192;
/// Steps of `exists`, `all` and the like, for one event.
const MAX_ITERATIONS: u64 = 100_000;
/// No source can spell this name.
const COMPILED_MATCHES: &str = "@matches";

#[derive(Debug, thiserror::Error)]
#[error("the filter is wrong at line {line}, column {column}: {problem}")]
pub struct BadFilter {
    line: usize,
    column: usize,
    problem: String,
}

/// A problem, and the id of the node that has it.
type Fault = (u64, String);

impl FromStr for Filter {
    type Err = BadFilter;

    fn from_str(source: &str) -> Result<Self, BadFilter> {
        let at_offset = |offset: usize, problem: String| {
            let before = &source[..source.floor_char_boundary(offset)];
            let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
            BadFilter { line: before.matches('\n').count() + 1, column, problem }
        };
        if source.len() > MAX_SOURCE_BYTES {
            let problem = format!("a filter may have at most {MAX_SOURCE_BYTES} bytes");
            return Err(at_offset(MAX_SOURCE_BYTES, problem));
        }
        let env = Arc::new(environment(Vec::new()));
        let program = env.compile(source).map_err(|errors| match errors.errors.first() {
            Some(first) => BadFilter {
                line: first.pos.0.max(1).unsigned_abs(),
                column: first.pos.1.max(1).unsigned_abs(),
                problem: first.msg.clone(),
            },
            None => at_offset(0, "it is not CEL".into()),
        })?;
        let (mut expression, mut patterns) = (program.expression().clone(), Vec::new());
        check(&mut expression, &env)
            .and_then(|()| visit(&mut expression, &[], &mut |node, _| hoist(node, &mut patterns)))
            .map_err(|(id, problem)| {
                let offset = program.source_info().offset_for(id).map_or(0, |(start, _)| start);
                at_offset(offset as usize, problem)
            })?;
        Ok(Self { expression, functions: Context::with_env(Arc::new(environment(patterns))) })
    }
}

fn environment(patterns: Vec<Regex>) -> Env {
    const UNIQUE: &str = "each function is declared once";
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    env.add_extension(extensions::strings).expect(UNIQUE);
    env.add_extension(extensions::network).expect(UNIQUE);
    let signature = vec![STRING_TYPE, INT_TYPE];
    env.add_overload_with(COMPILED_MATCHES, COMPILED_MATCHES, signature, move |arguments| {
        let text = arguments[0].downcast_ref::<CelString>();
        let index = arguments[1].downcast_ref::<CelInt>();
        let found = text
            .zip(index)
            .is_some_and(|(text, index)| patterns[*index.inner() as usize].is_match(text.inner()));
        Ok(CowVal::owned(CelBool::from(found)))
    })
    .expect(UNIQUE);
    env
}

fn check(expression: &mut IdedExpr, env: &Arc<Env>) -> Result<(), Fault> {
    let sample = State {
        id: Bucket::untyped("bucket").key("key"),
        origin: None,
        time_us: 0,
        values: vec![Content::default()],
    };
    let (facts, functions) =
        (Facts::of(&sample, sample.values.first()), Context::with_env(env.clone()));
    visit(expression, &[], &mut |node, bound| match &node.expr {
        Expr::Ident(name)
            if !VARIABLES.contains(&name.as_str())
                && !bound.contains(name)
                && env.types().find_type(name).is_none() =>
        {
            let known = VARIABLES.join(", ");
            Err((node.id, format!("`{name}` is not a variable; quote text, or use one of {known}")))
        }
        Expr::Call(call)
            if call.func_name.starts_with(char::is_alphabetic)
                && env.function(&call.func_name).is_none() =>
        {
            Err((node.id, format!("`{}` is not a function", call.func_name)))
        }
        Expr::Call(_) | Expr::Select(_) if bound.is_empty() => {
            match facts.evaluate(node, &functions) {
                Err(
                    error @ (ExecutionError::NoSuchOverload(_)
                    | ExecutionError::UnsupportedBinaryOperator(..)
                    | ExecutionError::ValuesNotComparable(..)),
                ) => Err((node.id, format!("the types do not fit ({error})"))),
                _ => Ok(()),
            }
        }
        _ => Ok(()),
    })?;
    match facts.evaluate(expression, &functions) {
        Ok(Value::Bool(_)) | Err(_) => Ok(()),
        Ok(other) => Err((
            expression.id,
            format!("it must be true or false, not of type {}", other.type_of()),
        )),
    }
}

/// Compiles a literal pattern once. The crate's own `matches` would compile it for every event.
fn hoist(node: &mut IdedExpr, patterns: &mut Vec<Regex>) -> Result<(), Fault> {
    if let Expr::Call(call) = &mut node.expr
        && call.func_name == "matches"
        && let Some(last) = call.args.last_mut()
        && let Expr::Literal(LiteralValue::String(pattern)) = &last.expr
    {
        let regex = Regex::new(pattern.inner()).map_err(|error| (last.id, error.to_string()))?;
        last.expr = Expr::Literal(LiteralValue::Int(CelInt::from(patterns.len() as i64)));
        patterns.push(regex);
        call.func_name = COMPILED_MATCHES.into();
        call.args.splice(..0, call.target.take().map(|target| *target));
    }
    Ok(())
}

/// Calls `action` on every node, innermost first, with the names that loops around it bind.
fn visit(
    node: &mut IdedExpr,
    bound: &[String],
    action: &mut impl FnMut(&mut IdedExpr, &[String]) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let children: Vec<&mut IdedExpr> = match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Comprehension(each) => {
            let inner = [bound, &[each.iter_var.clone(), each.accu_var.clone()]].concat();
            visit(&mut each.loop_step, &inner, action)?;
            vec![&mut each.iter_range]
        }
        Expr::Struct(_) => return Err((node.id, "a filter has no message types".into())),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    };
    children.into_iter().try_for_each(|child| visit(child, bound, action))?;
    action(node, bound)
}
