defaultNamespace: website

targetCustomizations:
  - name: prod
    clusterSelector:
      matchLabels:
        env: prod
    yaml:
      overlays: [prod]
