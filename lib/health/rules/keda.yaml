# KEDA.
health:
  # Active only tells whether there is work. Fallback is True while a trigger keeps failing.
  - &scaler
    apiVersion: keda.sh
    kind: ScaledObject
    failed: >-
      !status.conditions.exists(c, c.type == "Paused" && c.status == "True")
      && status.conditions.exists(c, c.type == "Ready" && c.status == "False" || c.type == "Fallback" && c.status == "True")
    ready: status.conditions.exists(c, c.type in ["Ready", "Paused"] && c.status == "True")
    message: status.conditions.filter(c, c.type == "Ready" && c.status != "True" || c.type == "Fallback" && c.status == "True")
  - {<<: *scaler, kind: ScaledJob}

  # For these, Active does mean that they work.
  - &events
    apiVersion: eventing.keda.sh
    kind: CloudEventSource
    failed: status.conditions.exists(c, c.type == "Active" && c.status == "False")
    ready: status.conditions.exists(c, c.type == "Active" && c.status == "True")
    message: status.conditions.filter(c, c.type == "Active")
  - {<<: *events, kind: ClusterCloudEventSource}
