# Gateway API. Each condition names the generation that it is about, and the reason Pending is no refusal.
health:
  - apiVersion: gateway.networking.k8s.io
    kind: GatewayClass
    failed: >-
      status.conditions.exists(c, c.type == "Accepted" && c.status == "False"
        && !(c.?reason.orValue("") in ["Pending", "Waiting"])
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    ready: >-
      status.conditions.exists(c, c.type == "Accepted" && c.status == "True"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    message: status.conditions.filter(c, c.type == "Accepted")

  # A Gateway can be Programmed while one of its listeners is not.
  - &gateway
    apiVersion: gateway.networking.k8s.io
    kind: Gateway
    failed: >-
      status.conditions.exists(c, c.status == "False"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation
        && (c.type in ["Accepted", "ResolvedRefs"] && !(c.?reason.orValue("") in ["Pending", "NotReconciled"])
          || c.type == "Programmed" && c.?reason.orValue("") in ["Invalid", "AddressNotUsable"]))
      || status.listeners.exists(l, l.conditions.exists(c,
        c.?observedGeneration.orValue(metadata.generation) >= metadata.generation
        && (c.type == "Conflicted" && c.status == "True"
          || c.type in ["Accepted", "ResolvedRefs"] && c.status == "False" && c.?reason.orValue("") != "Pending"
          || c.type == "Programmed" && c.status == "False" && c.?reason.orValue("") == "Invalid")))
    progressing: >-
      status.conditions.exists(c, c.type == "Accepted" && c.status != "True")
      || status.listeners.exists(l, l.conditions.exists(c, c.type in ["Accepted", "Programmed"]
        && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation)))
    ready: >-
      status.conditions.exists(c, c.type == "Programmed" && c.status == "True"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
    message: >-
      [status.?conditions.orValue([]).filter(c, c.type in ["Accepted", "Programmed", "ResolvedRefs"]
        && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation)),
      status.?listeners.orValue([]).map(l, l.conditions.map(c,
        c.?observedGeneration.orValue(metadata.generation) >= metadata.generation
        && (c.type in ["Accepted", "Programmed", "ResolvedRefs"] && c.status != "True"
          || c.type == "Conflicted" && c.status == "True"),
        "listener " + l.name + ": " + (c.?message.orValue("") != "" ? c.message
          : c.type + " is " + c.status + ": " + c.?reason.orValue("no reason given"))))]
  - {<<: *gateway, kind: ListenerSet}

  # Each parent reports on its own. An entry may outlive the parent's place in the spec, and then does not count.
  - &route
    apiVersion: gateway.networking.k8s.io
    kind: HTTPRoute
    failed: >-
      status.parents.exists(p, p.conditions.exists(c,
        c.?observedGeneration.orValue(metadata.generation) >= metadata.generation
        && (c.type in ["Accepted", "ResolvedRefs"] && c.status == "False" && c.?reason.orValue("") != "Pending"
          || c.type == "PartiallyInvalid" && c.status == "True")))
    progressing: >-
      status.parents.exists(p, p.conditions.exists(c, c.type in ["Accepted", "ResolvedRefs"] && c.status != "True"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation))
      || spec.parentRefs.exists(r, !status.?parents.orValue([]).exists(p, p.parentRef.name == r.name
        && p.parentRef.?namespace.orValue(r.?namespace.orValue("")) == r.?namespace.orValue(p.parentRef.?namespace.orValue(""))
        && p.parentRef.?sectionName.orValue(r.?sectionName.orValue("")) == r.?sectionName.orValue(p.parentRef.?sectionName.orValue(""))))
    ready: >-
      status.?parents.orValue([]).all(p,
        p.conditions.exists(c, c.type == "Accepted" && c.status == "True"
          && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation)
        || has(spec.parentRefs) && !spec.parentRefs.exists(r, r.name == p.parentRef.name
          && p.parentRef.?sectionName.orValue(r.?sectionName.orValue("")) == r.?sectionName.orValue(p.parentRef.?sectionName.orValue(""))))
    message: >-
      [status.?parents.orValue([]).map(p, p.conditions.map(c,
        c.?observedGeneration.orValue(metadata.generation) >= metadata.generation
        && (c.type in ["Accepted", "ResolvedRefs"] && c.status != "True" || c.type == "PartiallyInvalid" && c.status == "True"),
        "parent " + p.?parentRef.?name.orValue("") + ": " + (c.?message.orValue("") != "" ? c.message
          : c.type + " is " + c.status + ": " + c.?reason.orValue("no reason given")))),
      spec.?parentRefs.orValue([]).map(r, !status.?parents.orValue([]).exists(p, p.parentRef.name == r.name
        && p.?conditions[?0].?observedGeneration.orValue(metadata.generation) >= metadata.generation),
        "waiting for parent " + r.name + " to accept it")]
  - {<<: *route, kind: GRPCRoute}
  - {<<: *route, kind: TLSRoute}
  - {<<: *route, kind: TCPRoute}
  - {<<: *route, kind: UDPRoute}

  # A policy that no route uses has no ancestors.
  - apiVersion: gateway.networking.k8s.io
    kind: BackendTLSPolicy
    failed: >-
      status.ancestors.exists(a, a.conditions.exists(c, c.type in ["Accepted", "ResolvedRefs"] && c.status == "False"
        && c.?reason.orValue("") != "Pending"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation))
    ready: >-
      status.?ancestors.orValue([]).all(a, a.conditions.exists(c, c.type == "Accepted" && c.status == "True"
        && c.?observedGeneration.orValue(metadata.generation) >= metadata.generation))
    message: >-
      status.ancestors.map(a, a.conditions.filter(c, c.type in ["Accepted", "ResolvedRefs"]
        && (c.status != "True" || c.?observedGeneration.orValue(metadata.generation) < metadata.generation)))
