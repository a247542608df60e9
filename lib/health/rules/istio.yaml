# Istio. Its configuration has a status only if istiod is set to write one, so none is awaited. Numbers in that status
# may be strings, and a level may be its name or its number.
health:
  - &configuration
    apiVersion: networking.istio.io
    kind: VirtualService
    failed: >-
      string(status.?observedGeneration.orValue(metadata.generation)) == string(metadata.generation)
      && status.validationMessages.exists(m, string(m.level) in ["ERROR", "Error", "3"])
    progressing: status.conditions.exists(c, c.type == "Reconciled" && c.status != "True")
    ready: "true"
    message: >-
      [status.?validationMessages.orValue([]).map(m, string(m.?level.orValue("")) in ["ERROR", "Error", "3"],
        m.?type.?code.orValue(m.?code.orValue("error")) + ": " + m.?message.orValue(m.?type.?name.orValue("see its status"))),
      status.?conditions.orValue([]).filter(c, c.type == "Reconciled" && c.status != "True")]
  - {<<: *configuration, kind: DestinationRule}
  - {<<: *configuration, kind: Gateway}
  - {<<: *configuration, kind: ServiceEntry}
  - {<<: *configuration, kind: Sidecar}
  - {<<: *configuration, kind: EnvoyFilter}
  - {<<: *configuration, kind: WorkloadEntry}
  - {<<: *configuration, kind: WorkloadGroup}
  - {<<: *configuration, apiVersion: security.istio.io, kind: AuthorizationPolicy}
  - {<<: *configuration, apiVersion: security.istio.io, kind: PeerAuthentication}
  - {<<: *configuration, apiVersion: security.istio.io, kind: RequestAuthentication}
  - {<<: *configuration, apiVersion: telemetry.istio.io, kind: Telemetry}
  - {<<: *configuration, apiVersion: extensions.istio.io, kind: WasmPlugin}
