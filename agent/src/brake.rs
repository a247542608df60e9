//! The deletion brake in the cluster: an object whose loss no commit can undo is deleted only after approval.
//!
//! A held object stays in its release's inventory, through [`Progress::held`](crate::release::Progress) or because
//! the records stay. The approval is an annotation on the BundleDeployment or the order, which any hub can carry.

use fleet_crds::labels::annotation::APPROVE_REMOVAL;
use fleet_crds::{BundleDeployment, BundleRemoval, HeldRemoval, labels};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::Agent;
use crate::deployment::Deployment;
use crate::halt::{Halt, Result, Topic};
use crate::manifest::{DEFINITION, Item};
use crate::monitor::Observation;
use crate::object::{self, ObjectRef, text};
use crate::operation::prune;
use crate::ownership::Removal;
use crate::pass::{Pass, Settled};
use crate::release::{Release, ReleaseKey};

/// An object that has left its bundle and is not deleted yet. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Departed {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The first revision without it.
    pub revision: u32,
}

/// A live object that was spared.
#[derive(Clone, Debug)]
pub struct Precious {
    pub reference: ObjectRef,
    uid: String,
    remark: &'static str,
}

/// Which precious objects may be deleted.
#[derive(Clone, Copy)]
pub enum Gate<'a> {
    Open,
    /// Only these very objects.
    Admits(&'a [Precious]),
}

impl Gate<'_> {
    pub const CLOSED: Self = Self::Admits(&[]);

    /// Closed for the bundles of a GitRepo or HelmOp. Others have nowhere to be approved.
    pub fn of(deployment: &BundleDeployment) -> Self {
        let has_source =
            [labels::REPO_NAME, labels::HELM_OP_NAME].iter().any(|key| labels::get(deployment, key).is_some());
        if has_source && labels::get(deployment, labels::PROTECT_OBJECTS) != Some("false") {
            Self::CLOSED
        } else {
            Self::Open
        }
    }

    /// Without an order, as under Fleet's hub, nothing tells a slip from the deletion of the GitRepo.
    pub fn of_order(order: Option<&BundleRemoval>) -> Self {
        if order.is_some_and(|order| order.spec.protect_objects) { Self::CLOSED } else { Self::Open }
    }

    /// `Some` if the object must stay for now.
    pub async fn spares(self, pass: &Pass<'_>, live: &Value) -> Option<Precious> {
        let uid = text(live, "/metadata/uid");
        let Self::Admits(admitted) = self else { return None };
        let reference = ObjectRef::of(live);
        if !may_be_precious(&reference) || admitted.iter().any(|each| each.uid == uid) {
            return None;
        }
        let remark = match reference.kind.as_str() {
            DEFINITION => remark_on_definition(pass, live).await?,
            "PersistentVolumeClaim" => is_bound(live).then_some(" (bound)")?,
            _ => "",
        };
        Some(Precious { reference, uid: uid.to_owned(), remark })
    }
}

pub fn may_be_precious(reference: &ObjectRef) -> bool {
    HeldRemoval::may_hold(reference.group(), &reference.kind)
}

fn is_bound(claim: &Value) -> bool {
    text(claim, "/status/phase") == "Bound" || !text(claim, "/spec/volumeName").is_empty()
}

/// `None` if it has no resources. The agent asks as itself: the bundle's account may not see those of others.
async fn remark_on_definition(pass: &Pass<'_>, definition: &Value) -> Option<&'static str> {
    const UNKNOWN: Option<&str> = Some(" (may have resources)");
    let versions = object::items(definition, "/spec/versions").iter().filter(|version| version["served"] == true);
    // The stored version needs no conversion webhook, which may have been pruned already.
    let Some(version) = versions.max_by_key(|version| version["storage"] == true) else { return UNKNOWN };
    let root = crate::api::root(text(definition, "/spec/group"), text(version, "/name"));
    let path = format!("{root}/{}?limit=20", crate::api::escape(text(definition, "/spec/names/plural")));
    match crate::api::send::<Value>(&pass.agent.client, http::Request::get(path), Vec::new()).await {
        Ok(list) => has_resources(&list).then_some(" (has resources)"),
        Err(_) => UNKNOWN,
    }
}

fn has_resources(list: &Value) -> bool {
    !text(list, "/metadata/continue").is_empty() || !object::items(list, "/items").iter().all(object::is_terminating)
}

impl Departed {
    pub fn item(&self) -> Item {
        Item {
            reference: ObjectRef::new(&self.api_version, &self.kind, &self.namespace, &self.name),
            body: Value::Null,
        }
    }
}

/// What a revision notes of the objects that its pruning spared.
pub fn departures(spared: Vec<Precious>, release: &Release, earlier: &[Release]) -> Vec<Departed> {
    let note = |Precious { reference, .. }| {
        let mut before = earlier.last().into_iter().flat_map(|last| &last.progress.held);
        let known = before.find(|known| known.item().reference.identity() == reference.identity());
        let ObjectRef { api_version, kind, namespace, name } = reference;
        Departed { api_version, kind, namespace, name, revision: known.map_or(release.version, |known| known.revision) }
    };
    spared.into_iter().map(note).collect()
}

/// Deletes what a settled release still holds, if that has been approved or no longer needs to be.
pub async fn review(pass: &mut Pass<'_>, deployment: &BundleDeployment, mut settled: Settled) -> Result<Settled> {
    settled.holds = std::mem::take(&mut pass.memory.former_holds);
    if settled.held.is_empty() {
        return Ok(settled);
    }
    let key = deployment.release_key();
    let items: Vec<_> = settled.held.iter().map(Departed::item).collect();
    let occasion = settled.held.iter().map(|each| each.revision).max().unwrap_or_default().to_string();
    if deployment.is_frozen() {
        let live = pass.get_all(items.iter().map(|item| &item.reference).collect()).await?;
        let mut spared = Vec::new();
        for live in live.iter().flatten().filter(|live| prune::is_due(live, &key, Removal::Prune)) {
            spared.extend(Gate::of(deployment).spares(pass, live).await);
        }
        settled.holds.extend(hold(&occasion, &spared));
        return Ok(settled);
    }
    let spared = prune::remove_through(pass, &key, &items, Removal::Prune, Gate::of(deployment)).await?.spared;
    let (spared, hold) = unless_approved(pass, &key, spared, Removal::Prune, &occasion, &deployment.metadata).await?;
    settled.holds.extend(hold);
    if spared.len() < settled.held.len() {
        settled
            .held
            .retain(|each| spared.iter().any(|one| one.reference.identity() == each.item().reference.identity()));
        let mut history = pass.history(&key).await?;
        if let Some(newest) = history.0.last_mut().filter(|newest| newest.revision_name() == settled.revision_name) {
            newest.progress.held.clone_from(&settled.held);
            pass.agent.releases.save(&pass.api, newest).await?;
        }
        pass.memory.settled = Some(settled.clone());
    }
    Ok(settled)
}

/// Deletes the spared objects if the annotation of `approver` names exactly them on this occasion. Gives what is left.
pub async fn unless_approved(
    pass: &mut Pass<'_>,
    release: &ReleaseKey,
    mut spared: Vec<Precious>,
    removal: Removal,
    occasion: &str,
    approver: &ObjectMeta,
) -> Result<(Vec<Precious>, Option<HeldRemoval>)> {
    if hold(occasion, &spared).is_some_and(|hold| is_approved(&hold, approver)) {
        let item = |each: &Precious| Item { reference: each.reference.clone(), body: Value::Null };
        let items: Vec<_> = spared.iter().map(item).collect();
        spared = prune::remove_through(pass, release, &items, removal, Gate::Admits(&spared)).await?.spared;
    }
    // It may be deleted by hand, marked to be kept, or taken over by another bundle.
    for each in &spared {
        pass.follow(&each.reference).await?;
    }
    let hold = hold(occasion, &spared);
    Ok((spared, hold))
}

pub fn is_approved(hold: &HeldRemoval, approver: &ObjectMeta) -> bool {
    HeldRemoval::approved_on(approver).any(|id| id == hold.id)
}

pub fn hold(occasion: &str, spared: &[Precious]) -> Option<HeldRemoval> {
    let name = |Precious { reference, remark, .. }: &Precious| {
        let slash = if reference.namespace.is_empty() { "" } else { "/" };
        format!("{} {}{slash}{}{remark}", reference.kind, reference.namespace, reference.name)
    };
    let mut items: Vec<_> = spared.iter().map(name).collect();
    items.sort();
    items.truncate(HeldRemoval::LISTED);
    let more = if spared.len() > 1 { format!(" and {} more", spared.len() - 1) } else { String::new() };
    Some(HeldRemoval {
        id: HeldRemoval::id_of(occasion, spared.iter().map(|each| each.uid.as_str())),
        kind: HeldRemoval::OBJECTS.into(),
        count: spared.len() as i64,
        message: format!("the deletion of {}{more} awaits approval", items.first()?),
        items,
        since: None,
    })
}

/// Stops an uninstall.
pub fn halt(hold: HeldRemoval) -> Halt {
    let halt = Halt::waiting(Topic::Approval, &hold.message);
    Halt { hold: Some(Box::new(hold)), ..halt }
}

/// Fleet's hub drops `heldRemovals` and passes no approval on, so there the hold is told as drift, with the remedy.
pub fn shown_to_fleet(agent: &Agent, outcome: &Result<Settled>, mut observation: Observation) -> Observation {
    let Some(Settled { holds, held, .. }) = outcome.as_ref().ok().filter(|_| !agent.takes_orders()) else {
        return observation;
    };
    if let Some(first) = holds.first() {
        let ids: Vec<_> = holds.iter().map(|hold| hold.id.as_str()).collect();
        let message =
            format!("{}: annotate the BundleDeployment with {APPROVE_REMOVAL}={}", first.message, ids.join(","));
        observation.add_extras(held.iter().map(|each| each.item().reference), message);
    }
    observation
}

/// Differs when an approval may have come.
pub fn consent(metadata: &ObjectMeta) -> impl PartialEq {
    let label = metadata.labels.as_ref().and_then(|all| all.get(labels::PROTECT_OBJECTS));
    (HeldRemoval::approved_on(metadata).collect::<Vec<_>>(), label, metadata.generation)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("v1", "Namespace", true)]
    #[case("v1", "PersistentVolumeClaim", true)]
    #[case("apiextensions.k8s.io/v1", "CustomResourceDefinition", true)]
    #[case("fleet.cattle.io/v1alpha1", "GitRepo", true)]
    #[case("fleet.cattle.io/v1alpha1", "HelmOp", true)]
    #[case("fleet.cattle.io/v1alpha1", "Cluster", true)]
    #[case("fleet.cattle.io/v1alpha1", "ClusterGroup", false)]
    #[case("example.test/v1", "Namespace", false)]
    #[case("v1", "ConfigMap", false)]
    fn kinds_that_are_looked_at(#[case] api_version: &str, #[case] kind: &str, #[case] expected: bool) {
        assert_eq!(may_be_precious(&ObjectRef::new(api_version, kind, "", "a")), expected);
    }

    #[rstest]
    #[case::none(json!({"items": []}), false)]
    #[case::one(json!({"items": [{}]}), true)]
    #[case::on_its_way_out(json!({"items": [{"metadata": {"deletionTimestamp": "now"}}]}), false)]
    #[case::more_than_were_read(json!({"metadata": {"continue": "x"}, "items": []}), true)]
    fn a_definition_is_precious_for_its_resources(#[case] list: Value, #[case] expected: bool) {
        assert_eq!(has_resources(&list), expected);
    }

    #[rstest]
    #[case::from_git(json!({labels::REPO_NAME: "app"}), true)]
    #[case::from_a_chart(json!({labels::HELM_OP_NAME: "app"}), true)]
    #[case::applied_by_hand(json!({}), false)]
    #[case::turned_off(json!({labels::REPO_NAME: "app", labels::PROTECT_OBJECTS: "false"}), false)]
    fn whose_objects_are_protected(#[case] labels: Value, #[case] expected: bool) {
        let deployment = serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap();
        assert_eq!(matches!(Gate::of(&deployment), Gate::Admits(_)), expected);
    }

    #[test]
    fn a_later_commit_keeps_the_occasion_and_a_second_departure_does_not() {
        let spared = || vec![Precious { reference: crate::namespace::reference("shop"), uid: "1".into(), remark: "" }];
        let revision = |version| Release { version, ..Release::default() };
        let mut second = revision(2);
        second.progress.held = departures(spared(), &second, &[revision(1)]);
        let departed_in = |release, earlier: &[Release]| departures(spared(), &revision(release), earlier)[0].revision;
        assert_eq!(departed_in(3, &[second.clone()]), 2);
        assert_eq!(departed_in(4, &[second, revision(3)]), 4);
    }
}
