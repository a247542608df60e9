//! Which objects each bundle on this cluster wants. This is how an object moves between bundles without being
//! deleted, and how two bundles that want one object are kept from fighting over it.

use std::collections::{HashMap, HashSet};

use crate::object::{Identity, ObjectRef};

/// By the name of the BundleDeployment.
#[derive(Default)]
pub struct Claims(HashMap<String, Claim>);

struct Claim {
    deployment_id: String,
    objects: HashSet<Identity>,
    namespaces: HashSet<String>,
    /// No other bundle stood in the way, so the objects are, or are about to be, this bundle's.
    granted: bool,
}

/// Another BundleDeployment that exists now.
pub struct Peer {
    pub name: String,
    pub set_id: String,
    /// Of its release.
    pub namespace: String,
}

/// An object that a bundle wants, with the set ID that it carries in the cluster (empty if none).
pub type Wanted = (ObjectRef, String);

impl Claims {
    pub fn announce<'a>(
        &mut self,
        name: &str,
        deployment_id: &str,
        release_namespace: &str,
        references: impl Iterator<Item = &'a ObjectRef> + Clone,
    ) {
        let namespaces = references.clone().map(|reference| reference.namespace.as_str()).chain([release_namespace]);
        let claim = Claim {
            deployment_id: deployment_id.to_owned(),
            namespaces: namespaces.map(str::to_owned).collect(),
            objects: references.map(ObjectRef::identity).collect(),
            granted: false,
        };
        self.0.insert(name.to_owned(), claim);
    }

    pub fn grant(&mut self, name: &str) {
        if let Some(claim) = self.0.get_mut(name) {
            claim.granted = true;
        }
    }

    pub fn withdraw(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn has_announced(&self, name: &str, deployment_id: &str) -> bool {
        self.0.get(name).is_some_and(|claim| claim.deployment_id == deployment_id)
    }

    pub fn claimant<'a>(&self, peers: &'a [Peer], reference: &ObjectRef) -> Option<&'a Peer> {
        let identity = reference.identity();
        peers.iter().find(|peer| self.0.get(&peer.name).is_some_and(|claim| claim.objects.contains(&identity)))
    }

    pub fn uses_namespace(&self, name: &str, namespace: &str) -> bool {
        self.0.get(name).is_some_and(|claim| claim.namespaces.contains(namespace))
    }

    /// The first object that a peer holds. A peer holds what it applied until its manifest is known to lack it.
    pub fn conflict<'a>(
        &self,
        set_id: &str,
        peers: &'a [Peer],
        wanted: &'a [Wanted],
    ) -> Option<(&'a ObjectRef, &'a Peer)> {
        wanted.iter().filter(|(_, live_set_id)| live_set_id != set_id).find_map(|(reference, live_set_id)| {
            let identity = reference.identity();
            let holds = |peer: &&Peer| {
                let applied_it = peer.set_id == *live_set_id;
                let claim = self.0.get(&peer.name);
                claim.map_or(applied_it, |claim| (applied_it || claim.granted) && claim.objects.contains(&identity))
            };
            peers.iter().find(holds).map(|peer| (reference, peer))
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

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
            claims.announce("first", "id", "shop", [config_map(name)].iter());
        }
        if granted {
            claims.grant("first");
        }
        let peers = [Peer { name: "first".into(), set_id: "set-first".into(), namespace: "shop".into() }];
        let wanted = [(config_map("shared"), live_set_id.to_owned())];
        assert_eq!(claims.conflict("set-second", &peers, &wanted).is_some(), yields);
    }
}
