# Prometheus Operator.
health:
  # Available is Degraded while only some pods are ready. A paused object is not reconciled.
  - &workload
    apiVersion: monitoring.coreos.com
    kind: Prometheus
    failed: >-
      !spec.?paused.orValue(false)
      && status.conditions.exists(c, c.type == "Reconciled" && c.status == "False"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    progressing: >-
      !spec.?paused.orValue(false)
      && status.conditions.exists(c, c.type in ["Available", "Reconciled"]
        && c.?observedGeneration.orValue(metadata.generation) < metadata.generation
        || c.type == "Reconciled" && c.status != "True")
    ready: status.conditions.exists(c, c.type == "Available" && (c.status == "True" || spec.?replicas.orValue(1) == 0))
    message: >-
      status.conditions.filter(c, c.type in ["Available", "Reconciled"]
        && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation))
  - {<<: *workload, kind: PrometheusAgent}
  - {<<: *workload, kind: Alertmanager}
  - {<<: *workload, kind: ThanosRuler}

  # These have a status only if the operator is set to write one, and a workload selects them.
  - &configuration
    apiVersion: monitoring.coreos.com
    kind: ServiceMonitor
    failed: >-
      status.bindings.exists(b, b.conditions.exists(c, c.type == "Accepted" && c.status == "False"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation))
    progressing: >-
      status.bindings.exists(b, b.conditions.exists(c, c.type == "Accepted" && c.status != "True"))
    ready: "true"
    message: status.bindings.map(b, b.?conditions.orValue([]).filter(c, c.type == "Accepted" && c.status != "True"))
  - {<<: *configuration, kind: PodMonitor}
  - {<<: *configuration, kind: Probe}
  - {<<: *configuration, kind: ScrapeConfig}
  - {<<: *configuration, kind: PrometheusRule}
  - {<<: *configuration, kind: AlertmanagerConfig}
