# Knative. Ready is Unknown on the way and False on failure. Other conditions, such as an idle Revision's Active, either
# feed into it or only inform.
health:
  - &serving
    apiVersion: serving.knative.dev
    kind: Service
    failed: status.conditions.exists(c, c.type == "Ready" && c.status == "False")
    ready: status.conditions.exists(c, c.type == "Ready" && c.status == "True")
    message: status.conditions.filter(c, c.type == "Ready")
  - {<<: *serving, kind: Configuration}
  - {<<: *serving, kind: Revision}
  - {<<: *serving, kind: Route}
  - {<<: *serving, kind: DomainMapping}
  - {<<: *serving, apiVersion: eventing.knative.dev, kind: Broker}
  - {<<: *serving, apiVersion: eventing.knative.dev, kind: Trigger}
  - {<<: *serving, apiVersion: messaging.knative.dev, kind: Channel}
  - {<<: *serving, apiVersion: messaging.knative.dev, kind: InMemoryChannel}
  - {<<: *serving, apiVersion: messaging.knative.dev, kind: Subscription}
  - {<<: *serving, apiVersion: flows.knative.dev, kind: Sequence}
  - {<<: *serving, apiVersion: flows.knative.dev, kind: Parallel}
  - {<<: *serving, apiVersion: sources.knative.dev, kind: ApiServerSource}
  - {<<: *serving, apiVersion: sources.knative.dev, kind: ContainerSource}
  - {<<: *serving, apiVersion: sources.knative.dev, kind: PingSource}
  - {<<: *serving, apiVersion: sources.knative.dev, kind: SinkBinding}
