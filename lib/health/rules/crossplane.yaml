# Crossplane.
health:
  # This kind stands for all managed resources, composite resources and claims, whatever their group.
  # Ready is about the external resource, and Synced about whether the spec has reached it.
  - apiVersion: crossplane.io
    kind: ManagedOrComposite
    failed: >-
      status.conditions.exists(c, c.type in ["Synced", "LastAsyncOperation"] && c.status == "False"
        && c.?reason.orValue("") != "ReconcilePaused"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    ready: >-
      status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      && (status.conditions.exists(c, c.type == "Synced" && c.?reason.orValue("") == "ReconcilePaused")
        || status.conditions.all(c, !(c.type in ["Ready", "Synced"])
          || c.status == "True" && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation))
    message: >-
      [status.conditions.filter(c, c.type in ["Synced", "LastAsyncOperation"]
        && (c.status != "True" || c.type == "Synced" && c.?observedGeneration.orValue(metadata.generation) < metadata.generation)),
      status.conditions.filter(c, c.type == "Ready"
        && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation))]

  # Installed is False while the package is being unpacked.
  - &package
    apiVersion: pkg.crossplane.io
    kind: Provider
    failed: >-
      status.conditions.exists(c, c.type == "Healthy" && c.status == "False"
        && c.?reason.orValue("") != "AwaitingActivation"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    ready: >-
      ["Installed", "Healthy"].all(name, status.conditions.exists(c, c.type == name && c.status == "True"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation))
    message: &unmet >-
      status.conditions.filter(c, c.type in ["Installed", "Healthy", "Established", "Offered"]
        && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation))
  - {<<: *package, kind: Configuration}
  - {<<: *package, kind: Function}

  - apiVersion: apiextensions.crossplane.io
    kind: CompositeResourceDefinition
    ready: >-
      status.conditions.exists(c, c.type == "Established" && c.status == "True")
      && (!has(spec.claimNames) || status.conditions.exists(c, c.type == "Offered" && c.status == "True"))
    message: *unmet
