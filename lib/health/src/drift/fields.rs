//! The changed fields as a user is shown them.

use fleet_crds::ChangedValue;
use serde_json::Value;

use super::difference::{self, Step};
use crate::json::{Fields, quote};

/// Each field's name with both values. A list of named items, such as containers or variables, is compared item by item,
/// even if some were added, removed or moved.
pub(super) fn changed(
    desired: &Value,
    live: &Value,
    paths: &[Vec<Step>],
    conceal: bool,
) -> Vec<(String, ChangedValue)> {
    let mut fields = Vec::new();
    collect("", desired, live, paths, conceal, &mut fields);
    fields.into_iter().map(|(name, values)| (quote(name.trim_start_matches('.')), values)).collect()
}

fn collect(
    prefix: &str,
    desired: &Value,
    live: &Value,
    paths: &[Vec<Step>],
    conceal: bool,
    fields: &mut Vec<(String, ChangedValue)>,
) {
    for path in paths {
        let name = format!("{prefix}{}", difference::describe(live, path));
        let desired = difference::value_at(desired, path);
        let live = difference::value_at(live, path);
        let known = fields.len();
        // The names within a confidential list are part of its value.
        let item_names = if conceal { Vec::new() } else { item_names(desired, live) };
        for item_name in item_names {
            let prefix = format!("{name}[name={item_name}]");
            match (item(desired, item_name), item(live, item_name)) {
                (desired @ Value::Null, live) | (desired, live @ Value::Null) => {
                    fields.push((prefix, difference::values(desired, live, conceal)));
                }
                (desired, live) => {
                    collect(&prefix, desired, live, &difference::paths_within_item(live, desired), conceal, fields);
                }
            }
        }
        // It is no such list, or only the order differs.
        if fields.len() == known {
            fields.push((name, difference::values(desired, live, conceal)));
        }
    }
}

/// Empty unless both are lists in which each item has a name of its own.
fn item_names<'a>(desired: &'a Value, live: &'a Value) -> Vec<&'a str> {
    let (Some(mut names), Some(live_names)) = (names_in(desired), names_in(live)) else { return Vec::new() };
    let added: Vec<_> = live_names.into_iter().filter(|name| !names.contains(name)).collect();
    names.extend(added);
    names
}

fn names_in(list: &Value) -> Option<Vec<&str>> {
    let names: Vec<_> = list.as_array()?.iter().map(|item| item.text("/name")).collect();
    let distinct: std::collections::HashSet<_> = names.iter().filter(|name| !name.is_empty()).collect();
    (distinct.len() == names.len()).then_some(names)
}

fn item<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item.text("/name") == name).unwrap_or(&Value::Null)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::one_is_gone_and_another_edited(
        json!([{"name": "app", "image": "a:1"}, {"name": "side"}]),
        json!([{"name": "app", "image": "a:2"}]),
        &[r#"c[name=app].image "a:1" "a:2""#, r#"c[name=side] {"name":"side"} "#]
    )]
    #[case::in_a_list_in_a_list(
        json!([{"name": "app", "env": [{"name": "A"}, {"name": "B"}]}, {"name": "side"}]),
        json!([{"name": "side"}, {"name": "app", "env": [{"name": "B"}, {"name": "C"}]}]),
        &[r#"c[name=app].env[name=A] {"name":"A"} "#, r#"c[name=app].env[name=C]  {"name":"C"}"#]
    )]
    #[case::only_the_order(
        json!([{"name": "a"}, {"name": "b"}]),
        json!([{"name": "b"}, {"name": "a"}]),
        &[r#"c [{"name":"a"},{"name":"b"}] [{"name":"b"},{"name":"a"}]"#]
    )]
    #[case::one_name_twice(json!([{"name": "a"}, {"name": "a"}]), json!([]), &[r#"c [{"name":"a"},{"name":"a"}] []"#])]
    #[case::no_names(json!(["a", "b"]), json!(["a"]), &[r#"c ["a","b"] ["a"]"#])]
    fn a_list_is_told_item_by_item(#[case] desired: Value, #[case] live: Value, #[case] expected: &[&str]) {
        let fields = changed(&json!({"c": desired}), &json!({"c": live}), &[vec![Step::Key("c".into())]], false);
        let line = |(name, values): &(String, ChangedValue)| format!("{name} {} {}", values.desired, values.live);
        assert_eq!(fields.iter().map(line).collect::<Vec<_>>(), expected);
    }
}
