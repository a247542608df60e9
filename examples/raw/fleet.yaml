defaultNamespace: website

rolloutStrategy:
  partitions:
    - name: canary
      clusterSelector:
        matchLabels:
          env: dev
      maxUnavailable: 0
    - name: rest
      clusterSelector:
        matchExpressions:
          - {key: env, operator: NotIn, values: [dev]}

targetCustomizations:
  - name: prod
    clusterSelector:
      matchLabels:
        env: prod
    yaml:
      overlays: [prod]
