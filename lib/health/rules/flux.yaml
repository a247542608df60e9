# Flux follows kstatus, but never gives a status to a HelmRepository of the type oci, although its Ready is printed.
health:
  - apiVersion: source.toolkit.fluxcd.io
    kind: HelmRepository
    failed: status.conditions.exists(c, c.type == "Stalled" && c.status == "True")
    progressing: status.conditions.exists(c, c.type == "Reconciling" && c.status == "True")
    ready: spec.?type.orValue("") == "oci" || status.conditions.exists(c, c.type == "Ready" && c.status == "True")
    message: status.conditions.filter(c, c.type == "Ready" && c.status != "True" || c.type in ["Stalled", "Reconciling"])
