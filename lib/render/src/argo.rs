//! What Argo CD's annotations on an object mean: hooks, sync waves and sync options.

use serde_json::Value;

use crate::helm_hooks::{BEFORE_CREATION, HOOK as HELM_HOOK, ON_FAILURE, ON_SUCCESS};

const HOOK: &str = "argocd.argoproj.io/hook";
const DELETE_POLICY: &str = "argocd.argoproj.io/hook-delete-policy";
const WAVE: &str = "argocd.argoproj.io/sync-wave";
pub(crate) const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const COMPARE_OPTIONS: &str = "argocd.argoproj.io/compare-options";

// A release record stores these events as they are. Helm passes over events that it does not know.
pub const PRE_SYNC: &str = "PreSync";
pub const SYNC: &str = "Sync";
pub const POST_SYNC: &str = "PostSync";
pub const SYNC_FAIL: &str = "SyncFail";
pub const PRE_DELETE: &str = "PreDelete";
pub const POST_DELETE: &str = "PostDelete";
/// A hook that is never due.
pub const SKIP: &str = "Skip";
pub(crate) const EVENTS: [&str; 7] = [PRE_SYNC, SYNC, POST_SYNC, SYNC_FAIL, PRE_DELETE, POST_DELETE, SKIP];
/// The events of a deploy that succeeds.
pub const SYNC_EVENTS: [&str; 3] = [PRE_SYNC, SYNC, POST_SYNC];

/// Each with Helm's word for it.
const DELETE_POLICIES: [(&str, &str); 3] =
    [("BeforeHookCreation", BEFORE_CREATION), ("HookSucceeded", ON_SUCCESS), ("HookFailed", ON_FAILURE)];

pub const REPLACE: &str = "Replace=true";
pub const PRUNE_LAST: &str = "PruneLast=true";
pub const KIND_MAY_BE_MISSING: &str = "SkipDryRunOnMissingResource=true";
const FORCE: &str = "Force=true";

/// The options whose every value is honoured, asks for what the agent does anyway, or has no effect on a single object.
const ACCEPTED_OPTIONS: [(&str, &[&str]); 14] = [
    ("Prune", &["true", "false", "confirm"]),
    ("Delete", &["true", "false", "confirm"]),
    ("PruneLast", SWITCH),
    ("Replace", SWITCH),
    ("SkipDryRunOnMissingResource", SWITCH),
    ("Force", &["false"]),
    ("ServerSideApply", SWITCH),
    ("ClientSideApplyMigration", SWITCH),
    ("Validate", SWITCH),
    ("ApplyOutOfSyncOnly", SWITCH),
    ("CreateNamespace", SWITCH),
    ("FailOnSharedResource", SWITCH),
    ("RespectIgnoreDifferences", SWITCH),
    ("PrunePropagationPolicy", &["foreground", "background"]),
];
const SWITCH: &[&str] = &["true", "false"];

/// An extraneous object is pruned whatever these say, and drift is found by a server-side dry run in any case.
const ACCEPTED_COMPARE_OPTIONS: [&str; 5] = [
    "IgnoreExtraneous",
    "ServerSideDiff=true",
    "ServerSideDiff=false",
    "IncludeMutationWebhook=true",
    "IncludeMutationWebhook=false",
];

/// Whether Argo CD's annotation makes it a hook, or has it skipped. Helm's annotation wins.
pub fn is_hook(object: &Value) -> bool {
    annotation(object, HELM_HOOK).is_none() && !events(object).is_empty()
}

pub fn wave(object: &Value) -> i64 {
    annotation(object, WAVE).and_then(|wave| wave.trim().parse().ok()).unwrap_or(0)
}

pub fn has_sync_option(object: &Value, option: &str) -> bool {
    entries(object, SYNC_OPTIONS).any(|entry| entry.eq_ignore_ascii_case(option))
}

/// The known events. As in Argo CD, `Skip` counts only on its own.
pub(crate) fn events(object: &Value) -> Vec<String> {
    let named = EVENTS.into_iter().filter(|event| entries(object, HOOK).any(|entry| entry == *event));
    let mut events: Vec<String> = named.map(str::to_owned).collect();
    if events.len() > 1 {
        events.retain(|event| event != SKIP);
    }
    events
}

/// The known delete policies, in Helm's words.
pub(crate) fn delete_policies(object: &Value) -> Vec<String> {
    entries(object, DELETE_POLICY).filter_map(helm_policy).map(str::to_owned).collect()
}

/// The first of an object's annotations that cannot be honoured.
pub(crate) fn fault(object: &Value) -> Option<String> {
    if annotation(object, HELM_HOOK).is_some() || events(object) == [SKIP] {
        return None;
    }
    if let Some(event) = entries(object, HOOK).find(|event| !EVENTS.contains(event)) {
        return Some(format!("{event:?} in {HOOK} is none of {}", EVENTS.join(", ")));
    }
    if let Some(policy) = entries(object, DELETE_POLICY).find(|policy| helm_policy(policy).is_none()) {
        let known = DELETE_POLICIES.map(|(name, _)| name).join(", ");
        return Some(format!("{policy:?} in {DELETE_POLICY} is none of {known}"));
    }
    if let Some(wave) = annotation(object, WAVE).map(str::trim)
        && !wave.is_empty()
        && wave.parse::<i64>().is_err()
    {
        return Some(format!("{wave:?} in {WAVE} is no whole number"));
    }
    for option in entries(object, SYNC_OPTIONS).filter(|option| !is_accepted(option)) {
        if !option.eq_ignore_ascii_case(FORCE) {
            return Some(format!("{option:?} in {SYNC_OPTIONS} is not supported"));
        }
        if !is_hook(object) {
            let recreate = fleet_crds::labels::annotation::RECREATE;
            return Some(format!(
                "{option:?} in {SYNC_OPTIONS} is not supported; make the object a Sync hook to create it anew at each \
                 deploy, or annotate it with {recreate}"
            ));
        }
    }
    let option = entries(object, COMPARE_OPTIONS).find(|option| !ACCEPTED_COMPARE_OPTIONS.contains(option))?;
    Some(format!("{option:?} in {COMPARE_OPTIONS} is not supported"))
}

fn is_accepted(option: &str) -> bool {
    let Some((name, value)) = option.split_once('=') else { return false };
    let Some((_, values)) = ACCEPTED_OPTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        return false;
    };
    values.iter().any(|known| known.eq_ignore_ascii_case(value))
}

fn helm_policy(policy: &str) -> Option<&'static str> {
    DELETE_POLICIES.iter().find(|(name, _)| *name == policy).map(|(_, in_helm)| *in_helm)
}

fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

fn entries<'a>(object: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    annotation(object, key).unwrap_or_default().split(',').map(str::trim).filter(|entry| !entry.is_empty())
}
