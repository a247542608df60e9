defaultNamespace: greeter

helm:
  chart: chart
  releaseName: greeter
  values:
    # The hub fills in ${ } for each cluster.
    greeting: Hello from ${ .ClusterName }
    environment: ${ get .ClusterLabels "env" | default "unknown" }

targetCustomizations:
  - name: prod
    clusterSelector:
      matchLabels:
        env: prod
    helm:
      valuesFiles: [prod-values.yaml]
