# External Secrets Operator. Ready is False only after an attempt has failed.
health:
  - &ready
    apiVersion: external-secrets.io
    kind: SecretStore
    failed: status.conditions.exists(c, c.type == "Ready" && c.status == "False")
    ready: status.conditions.exists(c, c.type == "Ready" && c.status == "True")
    message: status.conditions.filter(c, c.type == "Ready" && c.status != "True")
  - {<<: *ready, kind: ClusterSecretStore}
  - {<<: *ready, kind: PushSecret}

  # syncedResourceVersion starts with the generation. A secret that is fetched only once never catches up.
  - <<: *ready
    kind: ExternalSecret
    progressing: >-
      !status.syncedResourceVersion.startsWith(string(metadata.generation) + "-")
      && spec.?refreshPolicy.orValue("") != "CreatedOnce"
      && !spec.?target.?immutable.orValue(false)
      && (spec.?refreshPolicy.orValue("") == "OnChange" || spec.?refreshInterval.orValue("1h").matches("[1-9]"))

  # Earlier releases report NotReady or PartiallyReady in place of a False Ready.
  - &fan-out
    <<: *ready
    kind: ClusterExternalSecret
    failed: >-
      status.conditions.exists(c, c.type == "Ready" && c.status == "False"
        || c.type in ["NotReady", "PartiallyReady"] && c.status == "True")
    message: >-
      [status.conditions.filter(c, (c.type == "Ready") != (c.status == "True")),
      status.?failedNamespaces.orValue([]).map(n, "namespace " + n.namespace + ": " + n.?reason.orValue("failed"))]
  - {<<: *fan-out, kind: ClusterPushSecret}
