# CloudNativePG.
health:
  # The phases are sentences, and constants of its API. A hibernated cluster has no pods on purpose.
  - apiVersion: postgresql.cnpg.io
    kind: Cluster
    failed: >-
      status.phase in [
        "Cluster is unrecoverable and needs manual intervention",
        "Unable to create required cluster objects",
        "Invalid cluster definition",
        "Cluster has incomplete or invalid image catalog",
        "Cluster cannot proceed to reconciliation due to an unknown plugin being required",
        "Cluster cannot proceed to reconciliation due to an error while interacting with plugins",
        "Cluster cannot execute instance online upgrade due to missing architecture binary"]
    ready: >-
      status.?conditions.orValue([]).exists(c, c.type == "cnpg.io/hibernation" && c.status == "True")
      || (has(status.phase) ? status.phase == "Cluster in healthy state" : status.conditions.exists(c, c.type == "Ready"))
        && status.?conditions.orValue([]).all(c, c.type != "Ready" || c.status == "True")
        && status.?readyInstances.orValue(spec.?instances.orValue(0)) >= spec.?instances.orValue(0)
    message: >-
      [status.?phase.orValue("Cluster in healthy state") != "Cluster in healthy state"
        ? [status.phase, status.?phaseReason.orValue("")]
        : status.?conditions.orValue([]).filter(c, c.type == "Ready" && c.status != "True"),
      has(status.instances) && has(spec.instances)
        ? "Ready: " + string(status.?readyInstances.orValue(0)) + "/" + string(spec.instances) : ""]

  # Earlier releases give a Pooler no phase.
  - apiVersion: postgresql.cnpg.io
    kind: Pooler
    failed: status.phase == "failed"
    ready: >-
      has(status.phase) ? status.phase in ["active", "paused"] : status.?instances.orValue(0) >= spec.?instances.orValue(1)
    message: '[status.?phaseReason.orValue(""), status.?error.orValue("")]'

  - apiVersion: postgresql.cnpg.io
    kind: Backup
    failed: status.phase in ["failed", "walArchivingFailing", "invalid backup definition"]
    ready: status.phase == "completed"
    message: '["phase: " + status.phase, status.?error.orValue("")]'

  - apiVersion: postgresql.cnpg.io
    kind: ScheduledBackup
    failed: status.error != ""
    ready: "true"
    message: status.error

  - &applied
    apiVersion: postgresql.cnpg.io
    kind: Database
    failed: status.applied == false
    ready: status.applied == true
    message: status.message
  - {<<: *applied, kind: DatabaseRole}
  - {<<: *applied, kind: Publication}
  - {<<: *applied, kind: Subscription}
