use fleet_crds::{Problem, labels};
use rstest::rstest;
use serde_json::json;

use super::*;
use crate::compact::Compact;
use crate::ledger::{Desire, Targeting};

fn key(name: &str) -> Key {
    Key::new("team", name)
}

/// Puts a bundle into the ledger, in a state that one word describes.
fn place(ledger: &mut Ledger, name: &str, state: &str) {
    let wanted = |hold| Desire { deployment_id: Some("new".into()), hold, ..Desire::default() };
    let held = |reason| Some(Hold::new(reason, "why"));
    let (given, desire) = match state {
        "given" | "stale" | "restored" | "invalid" => ("new", Some(wanted(None))),
        "given-and-paused" => ("new", Some(wanted(held(reason::PAUSED)))),
        "outdated" => ("old", Some(wanted(None))),
        "new" => ("", Some(wanted(None))),
        "paused" => ("old", Some(wanted(held(reason::PAUSED)))),
        "uncovered" => ("", Some(wanted(held(reason::NO_PARTITION)))),
        "template-error" => ("", Some(Desire::removal(held(reason::TEMPLATE_ERROR)))),
        "leaving" => ("old", Some(Desire::removal(None))),
        "elsewhere" => ("", None),
        _ => return,
    };
    let (bundle, cluster) = (key(name), key("shop"));
    let deployment = serde_json::from_value(json!({"spec": {"deploymentID": given}})).unwrap();
    ledger.set_deployment(&bundle, &cluster, (!given.is_empty()).then(|| Compact::alone(deployment).into()));
    let problem = (state == "invalid").then(Problem::default);
    let targeting = Targeting { generation: if state == "restored" { 1 } else { 2 }, problem, ..Targeting::default() };
    ledger.set_targeting(&bundle, targeting, desire.map(|desire| (cluster, desire)).into_iter().collect());
    if state == "stale" {
        ledger.mark_stale(&bundle);
    }
}

fn awaited(own: &str, sibling: &str, occasion: Occasion) -> String {
    let mut ledger = Ledger::default();
    ledger.set_standing(&key("shop"), Some(Arc::default()));
    place(&mut ledger, "a", own);
    place(&mut ledger, "b", sibling);
    let bundles = [(key("a"), 2), (key("b"), 2)].into();
    let exists = |bundle: &Key| *bundle == key("a") || sibling != "deleted";
    awaited_sibling(&ledger, &bundles, exists, &key("shop"), occasion).map(|wait| wait.awaited()).unwrap_or_default()
}

#[rstest]
#[case("given", "")]
#[case("given-and-paused", "")]
#[case("elsewhere", "")]
#[case("leaving", "")]
#[case("deleted", "")]
#[case("uncovered", "")]
#[case("outdated", "the bundle b has reached the cluster")]
#[case("new", "the bundle b has reached the cluster")]
#[case("unseen", "the bundle b has reached the cluster")]
#[case("stale", "the bundle b has reached the cluster")]
#[case("restored", "the bundle b has reached the cluster")]
#[case("paused", "the bundle b has reached the cluster (why)")]
#[case("template-error", "the bundle b has reached the cluster (why)")]
#[case("invalid", "the bundle b has reached the cluster (its Bundle reports a problem)")]
fn which_sibling_is_awaited(#[case] sibling: &str, #[case] expected: &str) {
    assert_eq!(awaited("outdated", sibling, Occasion::Release(&key("a"))), expected);
    assert_eq!(awaited("stale", sibling, Occasion::Removal(&key("a"))), expected);
    assert_eq!(awaited("given", sibling, Occasion::Answer), expected);
}

#[test]
fn the_release_of_a_version_that_is_overtaken_completes_nothing() {
    assert_eq!(awaited("stale", "given", Occasion::Release(&key("a"))), "the bundle a has reached the cluster");
}

/// Each word is `name[:dependency]`. All are leaving, and the first asks.
#[rstest]
#[case("db web:db", Some("web"))]
#[case("web:db db", None)]
#[case("db web:cache", None)]
#[case("db:db", None)]
#[case("db:queue queue:web web:db", None)]
#[case("db:queue queue:db web:db", Some("web"))]
fn dependants_are_ordered_away_first(#[case] words: &str, #[case] expected: Option<&str>) {
    let deployment = |word: &str| {
        let (name, needs) = word.split_once(':').unwrap_or((word, "nothing"));
        let metadata = json!({"name": name, "labels": {labels::BUNDLE_NAME: name, labels::BUNDLE_NAMESPACE: "team"}});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"dependsOn": [{"name": needs}]}})).unwrap()
    };
    let leaving: Vec<Arc<BundleDeployment>> = words.split(' ').map(deployment).collect();
    assert_eq!(leaving_dependant(&leaving[0], &leaving), expected.map(|name| Wait::Dependant(key(name))));
}

#[rstest]
#[case::completed_since(State::Incomplete, 6, "", None, true)]
#[case::answered(State::Complete, 6, "", None, false)]
#[case::perhaps_out_of_a_backup(State::Complete, 4, "", None, true)]
#[case::the_hub_is_merely_busy(State::Incomplete, 4, "", Some(Wait::SourceUnread), false)]
#[case::a_cause_to_name(State::Incomplete, 4, "", Some(Wait::SourceFaulty), true)]
#[case::named(State::Incomplete, 4, &Wait::SourceFaulty.awaited(), Some(Wait::SourceFaulty), false)]
fn answers_to_a_question_at_5(
    #[case] state: State,
    #[case] stamp: u64,
    #[case] awaited: &str,
    #[case] wait: Option<Wait>,
    #[case] expected: bool,
) {
    assert_eq!(needs_an_answer(Some(Mark { stamp, state, digest: "", awaited }), wait.as_ref(), 5), expected);
}
