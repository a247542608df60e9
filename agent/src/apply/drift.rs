//! `correctDrift`: undoes drift in place. It makes no revision and runs no hook.

use fleet_crds::BundleDeployment;

use super::autoscalers::Autoscalers;
use super::write::{ObjectWrite, State};
use super::{conflicts, dry_run, objects, rejection};
use crate::cluster::api::UnknownFields;
use crate::context::ReconcileContext;
use crate::deployment::DeploymentExt;
use crate::error::Result;
use crate::monitor::Repair;
use crate::release::manifest::ManifestObject;
use crate::removal::{self, Cause, DeletionRequest};

/// Makes the repair that the monitor says is due, if any. The monitor reports a failure, and schedules the next try.
pub async fn correct_drift(context: &ReconcileContext<'_>, deployment: &BundleDeployment) {
    let monitor = &context.agent.monitor;
    let Some(repair) = monitor.take_repair(context.name) else { return };
    let outcome = carry_out(context, deployment, repair).await;
    monitor.repaired(context.name, outcome.map_err(|error| error.message));
}

async fn carry_out(context: &ReconcileContext<'_>, deployment: &BundleDeployment, repair: Repair) -> Result {
    let replaces = deployment.correct_drift().is_some_and(|correct_drift| correct_drift.force);
    let exemptions = objects::exemptions(deployment);
    let mut autoscalers = Autoscalers::new(&[], Vec::new());
    for body in repair.apply {
        let object = ManifestObject::new(&body);
        let live = context.get(&object.reference).await?;
        conflicts::check_may_repair(context, deployment, &object.reference, live.as_ref())?;
        let mut write = ObjectWrite::new(&object, vec![&object.body], replaces);
        if let Some(live) = live {
            let update = write.update_of(live);
            let autoscalers = autoscalers.of(context, &update, replaces).await?;
            write.adapt(&update, &exemptions, autoscalers);
        }
        write.unknown_fields = UnknownFields::Drop;
        // Once it has gone it is missing, and is repaired as such.
        if write.state == State::Terminating {
            continue;
        }
        if let Err(error) = write.try_send(context).await {
            let resolved = dry_run::drop_conflicting_fields(context, &mut write, error).await;
            resolved.map_err(|error| rejection::explain(&write, &error))?;
            write.send(context).await?;
        }
    }
    let extras: Vec<ManifestObject> = repair.remove.iter().map(ManifestObject::new).collect();
    let request = DeletionRequest::for_deployment(deployment, deployment.release_key(), Cause::Prune);
    removal::delete_all(context, &request, &extras).await?;
    Ok(())
}
