# Merged into deployment.yaml.
spec:
  replicas: 3
