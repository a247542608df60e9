//! The newest known state of each object of one source, whichever way it arrived.
//!
//! A watch may lag behind the answer to our own write, and such an answer may be older than the watch. Comparing
//! resource versions keeps the store from ever going back in time.

use std::collections::BTreeMap;

use super::source::{Item, Key, Sighting};

#[derive(Default)]
pub struct Store {
    items: BTreeMap<Key, (u64, Item)>,
    /// The version up to which the watch has told everything. `None` until the first list.
    position: Option<u64>,
    /// Why the watch has been down for a while.
    pub failure: Option<String>,
}

impl Store {
    pub fn get(&self, key: &Key) -> Option<&Item> {
        self.items.get(key).map(|(_, item)| item)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Item)> {
        self.items.iter().map(|(key, (_, item))| (key, item))
    }

    pub fn is_listed(&self) -> bool {
        self.position.is_some()
    }

    /// Records the answer to a request of ours. If the watch is past it, the object may be gone since.
    pub fn answered(&mut self, sighting: Sighting) {
        if sighting.version == 0 || self.position.is_none_or(|position| sighting.version > position) {
            self.put(sighting);
        }
    }

    pub fn is_ahead_of(&self, sighting: &Sighting) -> bool {
        self.items.get(&sighting.key).is_some_and(|(known, _)| *known > sighting.version)
    }

    pub fn watched(&mut self, sighting: Sighting) {
        self.position = Some(sighting.version);
        self.put(sighting);
    }

    /// Replaces everything but the answers that are newer than the list.
    pub fn listed(&mut self, version: u64, sightings: Vec<Sighting>) {
        // A list older than what the watch had reached means that etcd was restored from a backup.
        let is_rewound = self.position.is_some_and(|position| version < position);
        self.items.retain(|_, (known, _)| *known > version && !is_rewound);
        for sighting in sightings {
            self.put(sighting);
        }
        (self.position, self.failure) = (Some(version), None);
    }

    /// Records that the API server has just denied the existence of the object, which was held at `version`.
    pub fn not_found(&mut self, key: &Key, version: u64) {
        self.put(Sighting { key: key.clone(), version, item: None });
    }

    fn put(&mut self, sighting: Sighting) {
        if !self.is_ahead_of(&sighting) {
            match sighting.item {
                Some(item) => self.items.insert(sighting.key, (sighting.version, item)),
                None => self.items.remove(&sighting.key),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    /// Steps: `answer:5`, `event:5`, `deleted:5`, `list:9=5` (at 9, holding version 5), `list:9` (empty).
    #[rstest]
    #[case::late_event("answer:5 list:3=2 event:4", Some(5))]
    #[case::newer_event("list:3 answer:5 event:6", Some(6))]
    #[case::late_deletion_of_a_predecessor("list:3=2 answer:5 deleted:4", Some(5))]
    #[case::answer_after_its_deletion("list:3 event:5 deleted:6 answer:5", None)]
    #[case::deleted_before_the_first_list("answer:5 list:7", None)]
    #[case::deleted_while_the_watch_was_down("list:3=2 list:9", None)]
    #[case::restored_etcd("list:90=80 answer:95 list:50=40", Some(40))]
    #[case::unordered_versions("list:0=0 deleted:0 answer:0", Some(0))]
    fn the_newest_state_wins(#[case] steps: &str, #[case] held: Option<u64>) {
        let key = Key::default();
        let sighting = |version: &str, exists: bool| Sighting {
            key: key.clone(),
            version: version.parse().unwrap(),
            item: exists.then_some(Item::LateBindingClass),
        };
        let mut store = Store::default();
        for step in steps.split(' ') {
            match step.split([':', '=']).collect::<Vec<_>>()[..] {
                ["answer", version] => store.answered(sighting(version, true)),
                ["list", at, ref held @ ..] => {
                    store.listed(at.parse().unwrap(), held.iter().map(|version| sighting(version, true)).collect());
                }
                [event, version] => store.watched(sighting(version, event == "event")),
                _ => panic!("bad step {step}"),
            }
        }
        assert_eq!(store.items.get(&key).map(|(version, _)| *version), held);
    }
}
