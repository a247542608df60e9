//! The signatures that one source must have.

use fleet_crds::{Signature, Signatures, names};
use jiff::Timestamp;

use crate::git::Signed;
use crate::{ChartSignature, Fault, GitObjects, Keys, Purpose, Signer, Unverified, cosign};

/// Starts the subject of a tag's signature, which is stored.
const TAG: &str = "tag ";
const TAG_NAME_CHARACTERS: usize = 100;

/// Every list must accept a signature, so a source's own keys never widen those of a Policy. The default asks for none.
#[derive(Default)]
pub struct Requirement {
    git: Vec<List>,
    charts: Vec<List>,
    requires_signed_tag: bool,
    /// When the keys must be valid.
    now: Timestamp,
}

/// Who has chosen a list of keys. A Policy's comes first, so that its name for a key is the one that is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Policy,
    Source,
}

struct List {
    owner: Owner,
    /// Where people find it, such as `the Secret "signers"`.
    place: String,
    keys: Keys,
}

impl List {
    fn refusal(&self, subject: &str, fault: Fault) -> Unverified {
        Unverified { subject: subject.to_owned(), fault: Box::new(fault), keys: self.place.clone() }
    }
}

impl Requirement {
    pub fn new(now: Timestamp, requires_signed_tag: bool) -> Self {
        Self { now, requires_signed_tag, ..Self::default() }
    }

    pub fn add(&mut self, purpose: Purpose, owner: Owner, place: String, keys: Keys) {
        let lists = match purpose {
            Purpose::Git => &mut self.git,
            Purpose::Charts => &mut self.charts,
        };
        lists.push(List { owner, place, keys });
        lists.sort_by_key(|list| list.owner);
    }

    pub fn covers_git(&self) -> bool {
        !self.git.is_empty()
    }

    pub fn covers_charts(&self) -> bool {
        !self.charts.is_empty()
    }

    /// Changes with the keys for charts. Whatever remembers a verified chart must be keyed by it.
    pub fn digest_of_chart_keys(&self) -> String {
        let lists: Vec<_> = self.charts.iter().map(|list| format!("{} {}", list.place, list.keys.digest)).collect();
        names::sha256(lists.join("\n"))
    }

    /// `None` if no signature is required. A tag's signature decides if it has one, and else the commit's.
    pub fn verify_git(&self, objects: GitObjects) -> Result<Option<Signature>, Unverified> {
        let signed_tag = objects.tag_name.zip(objects.tag.and_then(Signed::tag));
        let subject = match &signed_tag {
            Some((name, _)) => format!("{TAG}{name}"),
            None => format!("commit {:.12}", objects.commit_id),
        };
        let mut first_signer = None;
        for list in &self.git {
            let outcome = match &signed_tag {
                Some((name, tag)) => self.verify_tag(name, tag, &list.keys),
                None => self.verify_commit(objects, &list.keys),
            };
            first_signer.get_or_insert(outcome.map_err(|fault| list.refusal(&subject, fault))?);
        }
        Ok(first_signer.map(|signer| signer.signature_of(&subject)))
    }

    /// Gives one signature for each list of keys. `digest` is that of the chart's manifest.
    pub fn verify_chart(
        &self,
        subject: &str,
        digest: &str,
        signatures: &[ChartSignature],
    ) -> Result<Vec<Signature>, Unverified> {
        let mut verified = Vec::new();
        for list in &self.charts {
            let signer = cosign::verify(&list.keys.cosign, digest, signatures);
            verified.push(signer.map_err(|fault| list.refusal(subject, fault))?.signature_of(subject));
        }
        verified.dedup_by(|later, earlier| later.key == earlier.key);
        Ok(verified)
    }

    /// For a chart that is downloaded from somewhere other than a registry.
    pub fn check_unsignable_chart(&self, subject: &str) -> Result<(), Unverified> {
        self.charts.first().map_or(Ok(()), |list| Err(list.refusal(subject, Fault::NotInRegistry)))
    }

    /// A chart in the repository itself has only its commit's signature. That does not satisfy a Policy if the tenant
    /// has chosen the keys.
    pub fn check_committed_chart(&self, signatures: &Signatures) -> Result<(), Unverified> {
        let is_vouched_for = |charts: &&List| self.git.iter().any(|git| git.owner <= charts.owner);
        match self.charts.iter().find(|list| !is_vouched_for(list)) {
            Some(list) if !signatures.committed_chart.is_empty() => {
                Err(list.refusal(&format!("the chart of {}", signatures.committed_chart), Fault::NotInRegistry))
            }
            _ => Ok(()),
        }
    }

    /// Whether what was verified earlier is enough under the present keys.
    pub fn accepts(&self, verified: &Signatures) -> bool {
        self.accepts_git(verified) && self.accepts_charts(verified)
    }

    pub fn accepts_git(&self, verified: &Signatures) -> bool {
        let Some(signature) = &verified.git else { return !self.covers_git() };
        let lacks_tag = self.requires_signed_tag && !signature.subject.starts_with(TAG);
        !lacks_tag && self.git.iter().all(|list| list.keys.trusts_for_git(&signature.key, self.now))
    }

    pub fn accepts_charts(&self, verified: &Signatures) -> bool {
        let is_accepted = |chart: &Signature| {
            let of_chart = || verified.charts.iter().filter(|other| other.subject == chart.subject);
            self.charts.iter().all(|list| of_chart().any(|signature| list.keys.trusts_for_charts(&signature.key)))
        };
        (verified.charts_checked || !self.covers_charts())
            && verified.charts.iter().all(is_accepted)
            && self.check_committed_chart(verified).is_ok()
    }

    fn verify_tag(&self, name: &str, tag: &Signed, keys: &Keys) -> Result<Signer, Fault> {
        let signer = tag.verify(keys, self.now)?;
        let own_name = tag.tag_name();
        if own_name != name {
            return Err(Fault::Renamed(signer, own_name.chars().take(TAG_NAME_CHARACTERS).collect()));
        }
        Ok(signer)
    }

    fn verify_commit(&self, objects: GitObjects, keys: &Keys) -> Result<Signer, Fault> {
        match (Signed::commit(objects.commit), objects.tag_name) {
            _ if self.requires_signed_tag => Err(Fault::NoSignedTag),
            (Some(commit), _) => commit.verify(keys, self.now),
            (None, Some(name)) => Err(Fault::UnsignedWithTag(name.to_owned())),
            (None, None) => Err(Fault::Unsigned),
        }
    }
}
