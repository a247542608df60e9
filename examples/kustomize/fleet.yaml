defaultNamespace: cache

kustomize:
  dir: overlays/dev

targetCustomizations:
  - name: prod
    clusterSelector:
      matchLabels:
        env: prod
    kustomize:
      dir: overlays/prod
