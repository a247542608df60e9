//! Whether an artifact in OCI storage is deleted, once nothing in one namespace needs it.

/// Another namespace's record of the same files.
pub struct OtherRecord {
    pub has_same_reference: bool,
    /// It is in use, or has only just ceased to be.
    pub is_needed: bool,
}

#[derive(Debug, PartialEq)]
pub enum ArtifactRemoval {
    Delete,
    /// Another namespace needs the artifact, and its record leads to the deletion later.
    DropOnlyRecord,
    /// Another namespace needs these files under another reference, which may be a second name of the same registry.
    Wait,
}

pub fn decide(others: &[OtherRecord]) -> ArtifactRemoval {
    let needed = || others.iter().filter(|other| other.is_needed);
    if needed().any(|other| other.has_same_reference) {
        ArtifactRemoval::DropOnlyRecord
    } else if needed().next().is_some() {
        ArtifactRemoval::Wait
    } else {
        ArtifactRemoval::Delete
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::alone(&[], ArtifactRemoval::Delete)]
    #[case::unneeded_everywhere(&[(true, false), (false, false)], ArtifactRemoval::Delete)]
    #[case::shared(&[(false, true), (true, true)], ArtifactRemoval::DropOnlyRecord)]
    #[case::perhaps_shared(&[(false, true), (true, false)], ArtifactRemoval::Wait)]
    fn what_another_namespace_may_need_stays(#[case] others: &[(bool, bool)], #[case] expected: ArtifactRemoval) {
        let other = |&(has_same_reference, is_needed)| OtherRecord { has_same_reference, is_needed };
        assert_eq!(decide(&Vec::from_iter(others.iter().map(other))), expected);
    }
}
