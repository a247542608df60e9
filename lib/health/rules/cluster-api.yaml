# Cluster API. One rule serves v1beta1 and v1beta2, since each lacks what only the other has:
#   v1beta1  sums up in Ready, gives False conditions a severity, and has failureMessage and updatedReplicas
#   v1beta2  sums up in Available, and has RollingOut, ScalingUp, ScalingDown and upToDateReplicas
# A paused object is ready if it was so when it was paused.
health:
  - &machines
    apiVersion: cluster.x-k8s.io
    kind: Cluster
    failed: >-
      has(status.failureMessage) || has(status.failureReason) || status.?phase.orValue("") == "Failed"
      || status.conditions.exists(c, c.status == "False"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation
        && (c.type in ["Ready", "Available", "TopologyReconciled"] && c.?severity.orValue("") == "Error"
          || c.type == "TopologyReconciled" && c.?reason.orValue("") == "ReconcileFailed"))
    progressing: >-
      status.conditions.exists(c, c.type in ["Ready", "Available"] && c.status != "True")
      || !spec.?paused.orValue(false) && (
        status.conditions.exists(c,
          c.type in ["Ready", "Available", "MachinesReady"]
            && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation)
          || c.type == "TopologyReconciled" && c.status != "True" && !c.?reason.orValue("").endsWith("Deferred")
          || c.type in ["RollingOut", "ScalingUp", "ScalingDown", "Remediating"] && c.status == "True")
        || status.?phase.orValue("") in ["Pending", "Provisioning", "Scaling", "ScalingUp", "ScalingDown"]
        || status.replicas != spec.replicas
        || status.readyReplicas < spec.replicas
        || status.upToDateReplicas < spec.replicas
        || status.updatedReplicas < spec.replicas)
    ready: >-
      status.?phase.orValue("") == "Running"
      || status.conditions.exists(c, c.type in ["Ready", "Available", "MachinesReady"] && c.status == "True")
    message: >-
      [status.?failureMessage.orValue(status.?failureReason.orValue("")),
      status.?conditions.orValue([]).filter(c,
        c.type in ["Ready", "Available", "MachinesReady", "TopologyReconciled"]
          && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation)
        || c.type in ["RollingOut", "ScalingUp", "ScalingDown", "Remediating"] && c.status == "True"),
      has(spec.replicas) && has(status.replicas)
        ? "Ready: " + string(status.?readyReplicas.orValue(0)) + "/" + string(spec.replicas) : "",
      has(spec.replicas) && (has(status.upToDateReplicas) || has(status.updatedReplicas))
        ? "Updated: " + string(status.?upToDateReplicas.orValue(status.?updatedReplicas.orValue(0))) + "/" + string(spec.replicas) : "",
      status.?phase.orValue("Running") in ["Running", "Provisioned"] ? "" : "phase: " + status.phase]
  - {<<: *machines, kind: Machine}
  - {<<: *machines, kind: MachineSet}
  - {<<: *machines, kind: MachineDeployment}
  - {<<: *machines, kind: MachinePool}
  - {<<: *machines, apiVersion: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane}
