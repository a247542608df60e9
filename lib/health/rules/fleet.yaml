# Fleet's own kinds, when a bundle deploys them. Their Ready sums up other deployments, which may include that bundle.
health:
  # A GitRepo that deploys itself would wait for itself, and fail because it has failed.
  - &source
    apiVersion: fleet.cattle.io
    kind: GitRepo
    failed: >-
      !status.?resources.orValue([]).exists(r, r.kind == self.kind && r.name == metadata.name
        && r.?namespace.orValue("") == metadata.namespace)
      && (status.conditions.exists(c, c.type == "Stalled" && c.status == "True" || c.type == "Accepted" && c.status == "False")
        || status.display.state == "ErrApplied")
    ready: >-
      spec.?paused.orValue(false)
      || status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      || status.resources.exists(r, r.kind == self.kind && r.name == metadata.name && r.namespace == metadata.namespace)
    message: >-
      status.conditions.filter(c, c.type in ["Ready", "Accepted"] && c.status != "True" || c.type == "Stalled" && c.status == "True")
  - {<<: *source, kind: HelmOp}
  - {<<: *source, kind: Bundle}

  # These only describe clusters, which may join much later, and whose bundles are not the concern of this one.
  - {apiVersion: fleet.cattle.io, kind: Cluster, ready: "true"}
  - {apiVersion: fleet.cattle.io, kind: ClusterGroup, ready: "true"}
