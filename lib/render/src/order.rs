//! Helm's order of kinds. Sorting keeps the order of objects of one kind.

const INSTALL: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodSecurityPolicy \
    PodDisruptionBudget ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim \
    CustomResourceDefinition ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod \
    ReplicationController ReplicaSet Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress \
    APIService MutatingWebhookConfiguration ValidatingWebhookConfiguration";

/// Kinds that Helm knows come first, and the others follow by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Known(usize),
    Other(String),
}

pub fn install_rank(kind: &str) -> Rank {
    rank(INSTALL.split(' '), kind)
}

/// The reverse of installing, except that Services go before the workloads behind them.
pub fn uninstall_rank(kind: &str) -> Rank {
    let reversed = INSTALL.rsplit(' ');
    rank(reversed.clone().take_while(|known| *known != "CronJob").chain(["Service"]).chain(reversed), kind)
}

fn rank<'a>(mut order: impl Iterator<Item = &'a str>, kind: &str) -> Rank {
    order.position(|known| known == kind).map_or_else(|| Rank::Other(kind.to_owned()), Rank::Known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uninstalling_is_not_quite_the_reverse_of_installing() {
        assert!(["Namespace", "Service", "Job", "Ingress", "Gadget", "Widget"].map(install_rank).is_sorted());
        assert!(["Ingress", "Service", "Job", "Namespace", "Gadget", "Widget"].map(uninstall_rank).is_sorted());
    }
}
