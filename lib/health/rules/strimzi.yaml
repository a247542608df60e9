# Strimzi. The state is the type of a True condition: a failure is NotReady, and only for a topic a False Ready.
health:
  - &operand
    apiVersion: kafka.strimzi.io
    kind: Kafka
    failed: >-
      status.conditions.exists(c, (c.type == "NotReady" && c.status == "True" || c.type == "Ready" && c.status == "False")
        && c.?reason.orValue("") != "Creating")
    ready: status.conditions.exists(c, c.type in ["Ready", "ReconciliationPaused", "Unmanaged"] && c.status == "True")
    message: status.conditions.filter(c, c.type in ["Ready", "NotReady"])
  - {<<: *operand, kind: KafkaTopic}
  - {<<: *operand, kind: KafkaUser}
  - {<<: *operand, kind: KafkaConnect}
  - {<<: *operand, kind: KafkaConnector}
  - {<<: *operand, kind: KafkaBridge}
  - {<<: *operand, kind: KafkaMirrorMaker2}

  # A proposal is all that was asked for, unless it approves itself. A template is never run.
  - <<: *operand
    kind: KafkaRebalance
    ready: >-
      metadata.?annotations[?"strimzi.io/rebalance-template"].orValue("") == "true"
      || status.conditions.exists(c, c.status == "True" && (c.type in ["Ready", "Stopped", "ReconciliationPaused"]
        || c.type == "ProposalReady" && metadata.?annotations[?"strimzi.io/rebalance-auto-approval"].orValue("") != "true"))
    message: status.conditions.filter(c, c.type != "Warning")
