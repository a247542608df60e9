//! The `health` rules of `fleet.yaml`: CEL expressions that replace the built-in judgement of a kind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr};
use cel::{Context, Env, ExecutionError, IdedExpr, Program};
use fleet_crds::HealthRule;
use serde_json::{Value, json};

use super::{Health, Verdict, conditions};
use crate::json::{Fields, group_of, quote};

// Rules run on every event, in the process that watches all bundles, so their cost is bounded.
const LENGTH_LIMIT: usize = 1024;
const DEPTH_LIMIT: usize = 32;
const LOOP_DEPTH_LIMIT: usize = 2;

const VARIABLES: [&str; 4] = ["self", "metadata", "spec", "status"];

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

/// What is wrong with a rule, and with which.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("health rule for {kind}: `{field}` {fault}")]
pub struct RuleError {
    pub kind: String,
    pub field: &'static str,
    pub fault: String,
}

/// Finds the faults of a rule that show without an object to try it on.
pub fn check_rule(rule: &HealthRule) -> Result<(), RuleError> {
    Expressions::compile(rule).map(drop)
}

#[derive(Debug)]
pub(super) struct Rule {
    source: HealthRule,
    expressions: Result<Expressions, RuleError>,
}

/// What a rule makes of an object.
pub(super) struct Evaluation {
    pub verdict: Verdict,
    /// What `message` gave, which may be nothing.
    pub messages: Vec<String>,
    /// The expression that decided, for an author who gave no message.
    explanation: String,
}

impl Rule {
    pub(super) fn new(source: &HealthRule) -> Self {
        Self { source: source.clone(), expressions: Expressions::compile(source) }
    }

    /// The version is not compared, so that a rule outlives its kind's promotion.
    pub(super) fn covers(&self, object: &Value) -> bool {
        let (group, kind) = object.group_and_kind();
        let api_version = &self.source.api_version;
        kind == self.source.kind && (api_version.is_empty() || group == named_group(api_version))
    }

    pub(super) fn assess(&self, object: &Value) -> Health {
        match self.evaluate(object) {
            Ok(found) if found.messages.is_empty() => Health::new(found.verdict).saying(found.explanation),
            Ok(found) => Health::new(found.verdict).saying_all(&found.messages),
            Err(error) => Health::failed(error.to_string()),
        }
    }

    pub(super) fn evaluate(&self, object: &Value) -> Result<Evaluation, RuleError> {
        let expressions = self.expressions.as_ref().map_err(Clone::clone)?;
        let mut context = Context::with_env(ENVIRONMENT.clone());
        for name in VARIABLES {
            let value = if name == "self" { Some(object) } else { object.get(name) };
            context.add_variable_from_value(name, to_cel(value.unwrap_or(&json!({}))));
        }

        // The inner error is a field that the controller has not written yet.
        let test = |field, program: &Option<Program>| match program.as_ref().map(|program| run(program, &context)) {
            None => Ok(Ok(false)),
            Some(Ok(cel::Value::Bool(holds))) => Ok(Ok(holds)),
            Some(Ok(_)) => Err(error(&self.source, field, "must give true or false".into())),
            Some(Err(ExecutionError::NoSuchKey(key))) => Ok(Err(format!("{key} is not set"))),
            Some(Err(ExecutionError::IndexOutOfBounds(_))) => Ok(Err("a list is too short".into())),
            Some(Err(fault)) => Err(error(&self.source, field, format!("cannot be evaluated: {fault}"))),
        };
        let (verdict, mut explanation) = if test("failed", &expressions.failed)? == Ok(true) {
            (Verdict::Failed, format!("`{}` is true", self.source.failed))
        } else if test("progressing", &expressions.progressing)? == Ok(true) {
            (Verdict::Progressing, format!("`{}` is true", self.source.progressing))
        } else {
            match test("ready", &expressions.ready)? {
                Ok(true) => {
                    return Ok(Evaluation {
                        verdict: Verdict::Ready,
                        messages: Vec::new(),
                        explanation: String::new(),
                    });
                }
                Ok(false) => (Verdict::Progressing, format!("waiting for `{}`", self.source.ready)),
                Err(absence) => (Verdict::Progressing, format!("waiting for `{}`: {absence}", self.source.ready)),
            }
        };
        let messages = match expressions.message.as_ref().map(|program| run(program, &context)) {
            None | Some(Err(ExecutionError::NoSuchKey(_))) => Some(Vec::new()),
            Some(Ok(value)) => value.json().ok().and_then(|value| to_messages(object, &value)),
            Some(Err(_)) => None,
        };
        if messages.is_none() {
            let fault = error(&self.source, "message", "must give a string, a condition or a list of them".into());
            explanation = format!("{explanation} ({fault})");
        }
        Ok(Evaluation { verdict, messages: messages.unwrap_or_default(), explanation })
    }
}

/// A rule gives an `apiVersion` or only its group. The core group has no name, and only the version `v1`.
pub(super) fn named_group(api_version: &str) -> &str {
    if api_version == "v1" || api_version.contains('/') { group_of(api_version) } else { api_version }
}

/// Puts the result of `message` into words. `None` if a part of it is neither a string nor a condition.
fn to_messages(object: &Value, result: &Value) -> Option<Vec<String>> {
    match result {
        Value::String(message) if message.trim().is_empty() => Some(Vec::new()),
        Value::String(message) => Some(vec![message.clone()]),
        Value::Object(_) if !result.text("/type").is_empty() => Some(vec![conditions::describe(object, result)]),
        Value::Array(items) => {
            let nested: Vec<_> = items.iter().map(|item| to_messages(object, item)).collect::<Option<_>>()?;
            Some(nested.concat())
        }
        _ => None,
    }
}

#[derive(Debug)]
struct Expressions {
    ready: Option<Program>,
    failed: Option<Program>,
    progressing: Option<Program>,
    message: Option<Program>,
}

impl Expressions {
    fn compile(rule: &HealthRule) -> Result<Self, RuleError> {
        for (field, value) in [("kind", &rule.kind), ("ready", &rule.ready)] {
            if value.trim().is_empty() {
                return Err(error(rule, field, "is missing".into()));
            }
        }
        if rule.kind == "Secret" && named_group(&rule.api_version).is_empty() {
            return Err(error(rule, "kind", "cannot be Secret, since a rule's message is shown in status".into()));
        }
        let field = |field, source: &str| {
            (!source.is_empty()).then(|| compile(source)).transpose().map_err(|fault| error(rule, field, fault))
        };
        Ok(Self {
            ready: field("ready", &rule.ready)?,
            failed: field("failed", &rule.failed)?,
            progressing: field("progressing", &rule.progressing)?,
            message: field("message", &rule.message)?,
        })
    }
}

fn error(rule: &HealthRule, field: &'static str, fault: String) -> RuleError {
    let kind = if rule.kind.is_empty() { "no kind".into() } else { quote(&rule.kind) };
    RuleError { kind, field, fault: quote(&fault) }
}

fn compile(source: &str) -> Result<Program, String> {
    if source.len() > LENGTH_LIMIT {
        return Err(format!("is longer than {LENGTH_LIMIT} bytes"));
    }
    let parse = || {
        let program = ENVIRONMENT.compile(source).map_err(|faults| match faults.errors.first() {
            Some(fault) => format!("is not valid CEL at {}:{}: {}", fault.pos.0, fault.pos.1, fault.msg),
            None => "is not valid CEL".into(),
        })?;
        inspect(program.expression(), &[], 0).map(|()| program)
    };
    // The parser recurses deeply for each bracket, more than a thread's default stack allows.
    let parser = std::thread::Builder::new().stack_size(64 << 20);
    let parsed = std::thread::scope(|scope| parser.spawn_scoped(scope, parse).ok()?.join().ok());
    parsed.unwrap_or_else(|| Err("is not valid CEL".into()))
}

fn run(program: &Program, context: &Context) -> Result<cel::Value, ExecutionError> {
    catch_unwind(AssertUnwindSafe(|| program.execute(context)))
        .unwrap_or_else(|_| Err(ExecutionError::InternalError("the interpreter failed".into())))
}

/// Refuses an unknown variable and an expression that could cost too much. `bound` holds the loops' variables.
fn inspect(expression: &IdedExpr, bound: &[&str], depth: usize) -> Result<(), String> {
    const TYPES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
    if depth > DEPTH_LIMIT {
        return Err(format!("is nested more than {DEPTH_LIMIT} deep"));
    }
    let children: Vec<&IdedExpr> = match &expression.expr {
        Expr::Ident(name) => {
            let is_known = name.starts_with('@') || [&VARIABLES, bound, &TYPES].concat().contains(&name.as_str());
            let fault = || format!("uses `{name}`, but the variables are {}", VARIABLES.join(", "));
            return is_known.then_some(()).ok_or_else(fault);
        }
        Expr::Comprehension(looping) => {
            if bound.len() >= LOOP_DEPTH_LIMIT {
                return Err(format!("nests or chains more than {LOOP_DEPTH_LIMIT} loops"));
            }
            // A loop over another's result multiplies the cost as a nested one does.
            inspect(&looping.iter_range, &[bound, &[""]].concat(), depth + 1)?;
            return inspect(&looping.loop_step, &[bound, &[looping.iter_var.as_str()]].concat(), depth + 1);
        }
        Expr::Call(call) if !is_function(&call.func_name) => {
            return Err(format!("calls `{}`, which is no function", call.func_name));
        }
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => (map.entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Struct(_) => return Err("builds a message type, and none is defined".into()),
        _ => Vec::new(),
    };
    children.into_iter().try_for_each(|child| inspect(child, bound, depth + 1))
}

/// The library does not list its functions, but tells an unknown one from one that is given the wrong arguments.
fn is_function(name: &str) -> bool {
    let is_operator = !name.starts_with(|letter: char| letter.is_ascii_alphabetic());
    let context = Context::with_env(ENVIRONMENT.clone());
    let is_declared = |call: String| {
        let outcome = ENVIRONMENT.compile(&call).map(|program| run(&program, &context));
        !matches!(outcome, Ok(Err(ExecutionError::UndeclaredReference(_))))
    };
    is_operator || is_declared(format!("{name}('')")) || is_declared(format!("''.{name}('')"))
}

/// Unlike the library's own conversion, this makes whole numbers `int`, so that `status.ready + 1` works.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or(0.0).into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| (key.clone(), to_cel(value)));
            fields.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::missing("", "`ready` is missing")]
    #[case::syntax("status.phase ==", "`ready` is not valid CEL at 1:")]
    #[case::misspelt_variable(
        "staus.ready",
        "`ready` uses `staus`, but the variables are self, metadata, spec, status"
    )]
    #[case::misspelt_function("status.phase.startWith('R')", "`ready` calls `startWith`, which is no function")]
    #[case::three_loops(
        "spec.a.all(a, spec.a.all(b, spec.a.all(c, true)))",
        "`ready` nests or chains more than 2 loops"
    )]
    #[case::long(&"true && ".repeat(200), "`ready` is longer than 1024 bytes")]
    #[case::brackets(&format!("{}1{}", "[".repeat(500), "]".repeat(500)), "`ready` is n")]
    #[case::chain(&format!("1{}", "+1".repeat(400)), "`ready` is n")]
    fn a_bad_rule_is_named_with_its_fault(#[case] ready: &str, #[case] fault: &str) {
        let rule = HealthRule { kind: "Widget".into(), ready: ready.into(), ..HealthRule::default() };
        let message = check_rule(&rule).unwrap_err().to_string();
        assert!(message.starts_with(&format!("health rule for Widget: {fault}")), "{message}");
    }
}
