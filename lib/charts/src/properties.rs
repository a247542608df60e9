//! Arbitrary archives and indexes. `fuzz/` explores the same readers by their coverage.

use proptest::prelude::*;
use proptest::sample::{self, select};
use proptest::test_runner::{Config, RngSeed};

use crate::{Index, unpack};

fn any_path() -> impl Strategy<Value = String> {
    let step = select(&["a", "b", "a", "b", "..", ".", "", "\\"][..]);
    prop::collection::vec(step, 1..4).prop_map(|steps| steps.join("/"))
}

/// A tar of files and, where a target is given, links. Names go in unchecked.
fn tar(entries: &[(String, Option<String>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, target) in entries {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if let Some(target) = target {
            header.set_entry_type(tar::EntryType::Symlink);
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        }
        header.set_size(1);
        header.set_cksum();
        archive.append(&header, &b"x"[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_name_leads_out_of_an_archive_whole_or_cut_short(
        entries in prop::collection::vec((any_path(), prop::option::weighted(0.3, any_path())), 1..4),
        end: sample::Index,
    ) {
        let archive = tar(&entries);
        for bytes in [&archive[..], &archive[..end.index(archive.len())]] {
            for name in unpack(bytes).unwrap_or_default().keys() {
                prop_assert!(name.split(['/', '\\']).all(|step| !matches!(step, "" | "." | "..")), "{name}");
            }
        }
    }

    #[test]
    fn an_index_gives_its_highest_version_and_damage_is_never_quoted(
        minors in prop::collection::vec(0..30_u8, 1..5),
        place: sample::Index,
        junk in r#"[\[\]{}:,&*!|>'" \n-]{1,3}"#,
    ) {
        let releases = minors.iter().map(|minor| format!("  - {{version: 1.{minor}.0, urls: [hunter{minor}]}}\n"));
        let mut text = format!("entries:\n  web:\n{}", releases.collect::<String>());
        let highest = Index::read(text.as_bytes()).unwrap().select("web", "").unwrap();
        prop_assert_eq!(highest.url, format!("hunter{}", minors.iter().max().unwrap()));
        text.insert_str(place.index(text.len()), &junk);
        prop_assert!(Index::read(text.as_bytes()).err().is_none_or(|cause| !cause.contains("hunter")));
    }
}
