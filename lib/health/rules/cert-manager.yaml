# cert-manager.
health:
  # Issuing is True during an issuance, is removed after a good one, and stays False after a failed one.
  # A certificate whose renewal has failed is of use for as long as it is Ready.
  - apiVersion: cert-manager.io
    kind: Certificate
    failed: >-
      !status.conditions.exists(c, c.type == "Ready" && c.status == "True")
      && status.conditions.exists(c, c.type == "Issuing" && c.status == "False"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    ready: &ready >-
      status.conditions.exists(c, c.type == "Ready" && c.status == "True"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    message: >-
      [status.conditions.filter(c, c.type == "Issuing" && c.status == "False"),
      status.conditions.filter(c, c.type == "Ready")]

  - apiVersion: cert-manager.io
    kind: CertificateRequest
    failed: >-
      status.conditions.exists(c, c.type in ["Denied", "InvalidRequest"] && c.status == "True"
        || c.type == "Ready" && c.status == "False" && c.reason in ["Failed", "Denied"])
    ready: *ready
    message: status.conditions.filter(c, c.type == "Ready" || c.type in ["Denied", "InvalidRequest"] && c.status == "True")

  - &issuer
    apiVersion: cert-manager.io
    kind: Issuer
    failed: >-
      status.conditions.exists(c, c.type == "Ready" && c.status == "False"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    ready: *ready
    message: status.conditions.filter(c, c.type == "Ready")
  - {<<: *issuer, kind: ClusterIssuer}
