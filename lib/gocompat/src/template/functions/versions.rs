//! Semantic versions.

use super::{Call, Function, Outcome, Value, ok};
use crate::version::{Constraint, Version};

pub(super) const FUNCTIONS: &[Function] = &[
    ("semver", 1..=1, |call| ok(version(call, 0)?)),
    ("semverCompare", 2..=2, |call| {
        let range: Constraint = call.text(0)?.parse().map_err(|_| "argument 1 is not a version range")?;
        ok(range.matches(&version(call, 1)?))
    }),
];

pub(super) fn method(version: &Version, name: &str, call: &Call<'_>) -> Outcome<Value> {
    let number = |number: u64| ok(i64::try_from(number).map_err(|_| "the number is too large")?);
    match (name, call.arguments) {
        ("Major", []) => number(version.major),
        ("Minor", []) => number(version.minor),
        ("Patch", []) => number(version.patch),
        ("Prerelease", []) => ok(&*version.prerelease),
        ("Metadata", []) => ok(&*version.metadata),
        ("Original", []) => ok(version.original()),
        ("String", []) => ok(version.to_string()),
        ("Compare", [Value::Version(other)]) => ok(version.cmp(other) as i64),
        ("LessThan", [Value::Version(other)]) => ok(version < other),
        ("GreaterThan", [Value::Version(other)]) => ok(version > other),
        ("Equal", [Value::Version(other)]) => ok(*version == **other),
        _ => Err("no such method for these arguments".into()),
    }
}

fn version(call: &Call<'_>, index: usize) -> Outcome<Version> {
    call.text(index)?.parse().map_err(|_| format!("argument {} is not a version such as 1.2.3", index + 1))
}
