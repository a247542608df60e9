//! Which objects each bundle on this cluster wants. This is how an object moves between bundles without being
//! deleted, and how two bundles that want one object are kept from fighting over it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::object::{Identity, ObjectRef};

#[derive(Default)]
pub struct Claims {
    /// By the name of the BundleDeployment.
    by_bundle: HashMap<String, Claim>,
    /// The bundles that want each object.
    by_object: HashMap<Identity, BTreeSet<String>>,
}

struct Claim {
    desired: Arc<DesiredObjects>,
    /// No other bundle stood in the way, so the objects are, or are about to be, this bundle's.
    granted: bool,
}

/// What one version of a bundle renders.
pub struct DesiredObjects {
    pub deployment_id: String,
    objects: HashSet<Identity>,
    /// The namespaces of the objects, and that of the release.
    namespaces: HashSet<String>,
    /// The group and the kind of the objects.
    kinds: HashSet<(String, String)>,
}

/// The BundleDeployments that exist now, but for the one that asks.
pub trait Peers {
    /// The set ID of the peer of this name, if there is one.
    fn set_id_of(&self, name: &str) -> Option<String>;
    fn with_set_id(&self, set_id: &str) -> Option<String>;
}

/// An object that a bundle wants.
pub struct WantedObject {
    pub reference: ObjectRef,
    /// Names the bundle that applied the live object. It is empty if there is no such object, or no bundle did.
    pub live_set_id: String,
}

impl DesiredObjects {
    pub fn has(&self, identity: &Identity) -> bool {
        self.objects.contains(identity)
    }

    pub fn uses_namespace(&self, namespace: &str) -> bool {
        self.namespaces.contains(namespace) || self.has(&ObjectRef::for_namespace(namespace).identity())
    }

    pub fn uses_kind(&self, group: &str, kind: &str) -> bool {
        self.kinds.contains(&(group.to_owned(), kind.to_owned()))
    }
}

impl Claims {
    pub fn register_desired_objects<'a>(
        &mut self,
        name: &str,
        deployment_id: &str,
        release_namespace: &str,
        references: impl Iterator<Item = &'a ObjectRef> + Clone,
    ) {
        let namespaces = references.clone().map(|reference| reference.namespace.as_str()).chain([release_namespace]);
        let desired = DesiredObjects {
            deployment_id: deployment_id.to_owned(),
            namespaces: namespaces.map(str::to_owned).collect(),
            kinds: references.clone().map(|each| (each.group().to_owned(), each.kind.clone())).collect(),
            objects: references.map(ObjectRef::identity).collect(),
        };
        self.withdraw(name);
        for identity in &desired.objects {
            self.by_object.entry(identity.clone()).or_default().insert(name.to_owned());
        }
        self.by_bundle.insert(name.to_owned(), Claim { desired: Arc::new(desired), granted: false });
    }

    /// Records that no other bundle holds any of the objects that this one has registered.
    pub fn grant(&mut self, name: &str) {
        if let Some(claim) = self.by_bundle.get_mut(name) {
            claim.granted = true;
        }
    }

    pub fn withdraw(&mut self, name: &str) {
        let Some(claim) = self.by_bundle.remove(name) else { return };
        for identity in &claim.desired.objects {
            if let Some(bundles) = self.by_object.get_mut(identity) {
                bundles.remove(name);
                if bundles.is_empty() {
                    self.by_object.remove(identity);
                }
            }
        }
    }

    pub fn has_registered(&self, name: &str, deployment_id: &str) -> bool {
        self.by_bundle.get(name).is_some_and(|claim| claim.desired.deployment_id == deployment_id)
    }

    pub fn desired(&self, name: &str) -> Option<Arc<DesiredObjects>> {
        self.by_bundle.get(name).map(|claim| claim.desired.clone())
    }

    /// The bundles that wanted this object when they last rendered, in the order of their names.
    pub fn wanting(&self, identity: &Identity) -> impl Iterator<Item = &String> {
        self.by_object.get(identity).into_iter().flatten()
    }

    /// The first of the wanted objects that a peer holds, with the name of that peer.
    pub fn conflict<'a>(
        &self,
        own_set_id: &str,
        peers: &impl Peers,
        wanted: &'a [WantedObject],
    ) -> Option<(&'a ObjectRef, String)> {
        let mut appliers = HashMap::new();
        for object in wanted.iter().filter(|object| object.live_set_id != own_set_id) {
            let set_id = &object.live_set_id;
            let holds_it = |name: &&String| {
                let is_granted = self.by_bundle.get(*name).is_some_and(|claim| claim.granted);
                peers.set_id_of(name).is_some_and(|its_set_id| is_granted || its_set_id == *set_id)
            };
            if let Some(holder) = self.wanting(&object.reference.identity()).find(holds_it) {
                return Some((&object.reference, holder.clone()));
            }
            // A peer holds what it applied until its manifest is known to lack it.
            if !set_id.is_empty()
                && let Some(applier) = appliers.entry(set_id).or_insert_with(|| peers.with_set_id(set_id))
                && !self.by_bundle.contains_key(applier)
            {
                return Some((&object.reference, applier.clone()));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    struct OnlyFirst;

    impl Peers for OnlyFirst {
        fn set_id_of(&self, name: &str) -> Option<String> {
            (name == "first").then(|| "set-first".into())
        }

        fn with_set_id(&self, set_id: &str) -> Option<String> {
            (set_id == "set-first").then(|| "first".into())
        }
    }

    #[rstest]
    #[case::nobody_wants_it("", None, false, false)]
    #[case::the_first_still_claims_it("set-first", Some("shared"), true, true)]
    #[case::the_first_has_not_rendered_yet("set-first", None, false, true)]
    #[case::the_first_has_let_go("set-first", Some("other"), true, false)]
    #[case::the_first_is_about_to_create_it("", Some("shared"), true, true)]
    #[case::the_first_is_itself_refused("", Some("shared"), false, false)]
    #[case::it_is_ours_already("set-second", Some("shared"), true, false)]
    #[case::its_bundle_is_gone("set-gone", None, false, false)]
    fn the_second_bundle_yields(
        #[case] live_set_id: &str,
        #[case] first_claims: Option<&str>,
        #[case] granted: bool,
        #[case] yields: bool,
    ) {
        let config_map = |name| ObjectRef::new("v1", "ConfigMap", "shop", name);
        let mut claims = Claims::default();
        if let Some(name) = first_claims {
            claims.register_desired_objects("first", "id", "shop", [config_map(name)].iter());
        }
        if granted {
            claims.grant("first");
        }
        let wanted = [WantedObject { reference: config_map("shared"), live_set_id: live_set_id.to_owned() }];
        assert_eq!(claims.conflict("set-second", &OnlyFirst, &wanted).is_some(), yields);
    }
}
