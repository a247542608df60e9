//! Settles on the manifest of a chart, and verifies its signatures. The chart is then downloaded by that digest alone.

use fleet_charts::{Access, Charts, Located, Reference, StoredSignature};
use fleet_crds::Signature;
use fleet_signatures::{ChartSignature, Requirement, Unverified};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ChartRefusal {
    #[error(transparent)]
    Registry(#[from] fleet_charts::Error),
    #[error(transparent)]
    Unverified(#[from] Unverified),
}

impl ChartRefusal {
    /// Whether the chart is at fault, and not the way to it.
    pub fn is_unverified(&self) -> bool {
        matches!(self, Self::Unverified(_) | Self::Registry(fleet_charts::Error::Retagged { .. }))
    }
}

/// The charts of a source that requires signatures.
pub struct SignedCharts<'a> {
    pub charts: &'a Charts,
    pub requirement: &'a Requirement,
    pub access: &'a Access,
}

impl SignedCharts<'_> {
    pub fn locate(&self, reference: &Reference) -> Result<Located, ChartRefusal> {
        if !reference.is_in_registry() {
            let address = if reference.repo.is_empty() { &reference.chart } else { &reference.repo };
            self.requirement.check_unsignable_chart(&format!("the chart from {}", fleet_http::redact(address)))?;
        }
        Ok(self.charts.locate(reference, self.access)?)
    }

    pub fn verify(&self, reference: &Reference, located: &Located) -> Result<Vec<Signature>, ChartRefusal> {
        let stored = self.charts.signatures(reference, &located.digest, self.access)?;
        let signatures: Vec<_> = stored.found.iter().map(as_signature).collect();
        match (self.requirement.verify_chart(&located.address, &located.digest, &signatures), stored.failure) {
            (Err(_), Some(failure)) if signatures.is_empty() => Err(failure.into()),
            (outcome, _) => Ok(outcome?),
        }
    }
}

fn as_signature(stored: &StoredSignature) -> ChartSignature<'_> {
    match stored {
        StoredSignature::Classic { payload, signature } => ChartSignature::Classic { payload, signature },
        StoredSignature::Bundle(bundle) => ChartSignature::Bundle(bundle),
    }
}
