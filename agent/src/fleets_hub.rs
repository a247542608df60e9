//! Working under Fleet's hub, whose CRDs drop the fields that we add, and which issues no removal orders.

use fleet_crds::{BundleDeployment, BundleDeploymentStatus};
use tracing::{debug, info};

use crate::agent::Agent;

/// A status as it was sent, and what the hub stored of it.
pub struct PrunedReport {
    sent: BundleDeploymentStatus,
    stored: BundleDeploymentStatus,
}

impl PrunedReport {
    /// `None` if the hub kept all of it.
    pub fn new(sent: BundleDeploymentStatus, stored: &BundleDeploymentStatus) -> Option<Self> {
        (sent != *stored).then(|| Self { sent, stored: stored.clone() })
    }

    /// The deployment as it would be had nothing been dropped, unless its status has changed since.
    ///
    /// Fleet's hub puts its own words into `display`. Putting ours back would never end.
    pub fn restore(&self, deployment: &BundleDeployment) -> Option<BundleDeployment> {
        let seen = BundleDeploymentStatus { display: self.stored.display.clone(), ..deployment.status.clone() };
        (seen == self.stored).then(|| BundleDeployment { status: self.sent.clone(), ..deployment.clone() })
    }
}

/// Returns once Fleet's hub has taken the place of ours, or ours that of Fleet's.
///
/// It takes two signs, the CRDs and the orders: our own hub may lose the orders by accident, and must then not be
/// taken for one that uninstalls by deleting a deployment. While the hub stays what it is, this makes no request.
pub async fn until_replaced(agent: &Agent) {
    let mut check_ins = agent.hub.keeps_our_fields.subscribe();
    // The sender is ours, so the channel cannot close.
    while check_ins.changed().await.is_ok() {
        let has_our_definitions = *check_ins.borrow_and_update();
        if has_our_definitions == agent.takes_orders() {
            continue;
        }
        match agent.hub.issues_orders().await {
            Ok(issues_orders) if issues_orders == has_our_definitions => {
                return info!(hub = if issues_orders { "fleet-rs" } else { "Fleet" }, "the hub has been replaced");
            }
            Ok(_) => {}
            Err(halt) => debug!("{}", halt.message),
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, from_value, json};

    use super::*;

    #[rstest]
    #[case::as_stored(json!({"ready": true, "display": {"state": "ErrApplied"}}), true)]
    #[case::in_the_hubs_words(json!({"ready": true, "display": {"state": "Ready"}}), true)]
    #[case::changed_by_another(json!({"display": {"state": "ErrApplied"}}), false)]
    fn what_the_hub_drops_or_rewords_is_not_sent_again(#[case] live: Value, #[case] stands: bool) {
        let stored: BundleDeploymentStatus =
            from_value(json!({"ready": true, "display": {"state": "ErrApplied"}})).unwrap();
        let sent = BundleDeploymentStatus { observed_generation: 2, ..stored.clone() };
        let report = PrunedReport::new(sent.clone(), &stored).unwrap();
        let restored = report.restore(&from_value(json!({"status": live})).unwrap());
        assert_eq!(restored.map(|deployment| deployment.status), stands.then_some(sent));
    }
}
