# Argo Rollouts.
health:
  # observedGeneration is a string. A Paused rollout has not finished: part of its pods are of the former version.
  - apiVersion: argoproj.io
    kind: Rollout
    failed: >-
      status.phase == "Degraded"
      && string(status.?observedGeneration.orValue(metadata.generation)) == string(metadata.generation)
    progressing: >-
      string(status.observedGeneration) != string(metadata.generation)
      || has(spec.workloadRef)
        && status.workloadObservedGeneration != metadata.annotations["rollout.argoproj.io/workload-generation"]
    ready: status.phase == "Healthy"
    message: >-
      string(status.?observedGeneration.orValue(metadata.generation)) != string(metadata.generation)
        ? "Rollout generation is " + string(metadata.generation)
          + ", but latest observed generation is " + string(status.observedGeneration)
        : status.phase == "Healthy" ? "waiting for the change of its workloadRef to be observed"
        : status.phase + (status.?message.orValue("") == "" ? "" : ": " + status.message)

  # Inconclusive needs a person's decision.
  - &run
    apiVersion: argoproj.io
    kind: AnalysisRun
    failed: status.phase in ["Failed", "Error"]
    ready: status.phase == "Successful"
    message: 'status.phase + (status.?message.orValue("") == "" ? "" : ": " + status.message)'

  # An experiment without a duration runs until it is stopped.
  - <<: *run
    kind: Experiment
    ready: status.phase == "Successful" || status.phase == "Running" && !has(spec.duration)
