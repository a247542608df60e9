//! Which facts of a cluster the templates in some options can read. In doubt, the answer is more.

use std::collections::BTreeMap;

use fleet_crds::HelmOptions;
use serde_json::{Value, json};

use super::templating::{LABEL_PREFIX, OPENING, context, texts_of_map};
use crate::targeting::ClusterFacts;

/// The parts of the template context that `helm` refers to, with their values on this cluster.
pub(super) fn read_from(helm: &HelmOptions, cluster: &ClusterFacts) -> Value {
    let (mut labels, mut actions) = (Vec::new(), Vec::new());
    let mut note = |text| {
        labels.extend(str::strip_prefix(text, LABEL_PREFIX));
        actions.extend(text.find(OPENING).filter(|_| !helm.disable_pre_process).and_then(|start| text.get(start..)));
    };
    helm.values.iter().for_each(|values| texts_of_map(values, &mut Vec::new(), &mut |_, text| note(text)));
    helm.template_values.values().for_each(|text| note(text));
    if labels.is_empty() && actions.is_empty() {
        return json!({});
    }

    let context = context(cluster);
    if actions.iter().any(|text| passes_whole_context(text)) {
        return context;
    }
    let mut read: BTreeMap<_, _> =
        labels.iter().map(|label| (("ClusterLabels", *label), context["ClusterLabels"].get(label))).collect();
    for (name, whole) in context.as_object().into_iter().flatten() {
        for rest in actions.iter().flat_map(|text| text.split(name.as_str()).skip(1)) {
            // `.ClusterLabels.env` reads one label, where `index .ClusterLabels $key` may read any.
            match rest
                .strip_prefix('.')
                .and_then(|rest| rest.split(|each| !is_word(each)).next())
                .filter(|key| !key.is_empty())
            {
                Some(key) => read.insert((name, key), whole.get(key)),
                None => read.insert((name, "*"), Some(whole)),
            };
        }
    }
    read.into_iter().map(|(key, value)| json!([key, value.is_some(), value])).collect()
}

/// Whether `.` or `$` stands alone within an action, or in a string there.
fn passes_whole_context(text: &str) -> bool {
    let actions = text.rsplit_once('}').map_or(text, |(actions, _)| actions);
    actions.match_indices(['.', '$']).any(|(index, mark)| {
        let (before, after) = (&actions[..index], &actions[index + 1..]);
        let continues = after.starts_with(is_word) || (mark == "$" && after.starts_with(['{', '.']));
        let is_between_actions = mark == "." && before.ends_with('}');
        !continues && !is_between_actions
    })
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
