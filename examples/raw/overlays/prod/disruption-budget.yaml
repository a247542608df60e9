# Exists in production only.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: website
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: website
