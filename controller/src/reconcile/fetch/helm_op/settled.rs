//! What a HelmOp's charts come to: exact versions and, where signatures are required, the digests that have them.

use fleet_charts::{Access, Charts, Reference};
use fleet_crds::{Bundle, Signatures};
use fleet_signatures::Requirement;
use fleet_sources::{ChartRefusal, SignedCharts};

use super::plan::charts;

/// The lists are for the top level, and then each target with a `helm` block.
#[derive(Clone, Default)]
pub struct Settled {
    pub versions: Vec<String>,
    /// Empty if no signature is required.
    digests: Vec<String>,
    signatures: Signatures,
}

impl Settled {
    /// What the stored Bundle has for its `versions`. `None` if that is not verified as it now must be.
    pub fn stored(stored: &Bundle, versions: Vec<String>, requirement: &Requirement) -> Option<Self> {
        if !requirement.covers_charts() {
            return Some(Self { versions, ..Self::default() });
        }
        let signatures = Signatures::of(stored);
        let digests: Vec<_> = charts(&mut stored.spec.clone()).map(|helm| helm.verified_digest.clone()).collect();
        let is_signed =
            |digest: &String| signatures.charts.iter().any(|chart| chart.subject.ends_with(&format!("@{digest}")));
        let is_complete = digests.len() == versions.len() && digests.iter().all(is_signed);
        (is_complete && requirement.accepts(&signatures)).then_some(Self { versions, digests, signatures })
    }

    /// Asks the servers, and blocks. `known` spares a poll that finds the same digests the download of signatures.
    pub fn ask(
        charts: &Charts,
        access: &Access,
        references: &[Reference],
        requirement: &Requirement,
        known: Option<Self>,
    ) -> Result<Self, ChartRefusal> {
        if !requirement.covers_charts() {
            let versions = references.iter().map(|reference| charts.resolve(reference, access));
            return Ok(Self { versions: versions.collect::<Result<_, _>>()?, ..Self::default() });
        }
        let signed = SignedCharts { charts, requirement, access };
        let located: Vec<_> = references.iter().map(|reference| signed.locate(reference)).collect::<Result<_, _>>()?;
        let versions = located.iter().map(|chart| chart.version.clone()).collect();
        let digests = located.iter().map(|chart| chart.digest.clone()).collect();
        if let Some(known) = known.filter(|known| known.digests == digests) {
            return Ok(Self { versions, ..known });
        }
        let mut signatures = Signatures { charts_checked: true, ..Signatures::default() };
        for (reference, chart) in references.iter().zip(&located) {
            if signatures.charts.iter().all(|verified| verified.subject != chart.address) {
                signatures.charts.extend(signed.verify(reference, chart)?);
            }
        }
        Ok(Self { versions, digests, signatures })
    }

    /// Has agents download what was verified, and records who signed it.
    pub fn pin_digests(&self, bundle: &mut Bundle) {
        for (helm, digest) in charts(&mut bundle.spec).zip(&self.digests) {
            helm.verified_digest.clone_from(digest);
        }
        self.signatures.store(bundle);
    }
}
