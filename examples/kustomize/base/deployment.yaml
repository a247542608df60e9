apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache
spec:
  replicas: 1
  selector:
    matchLabels:
      app: cache
  template:
    metadata:
      labels:
        app: cache
    spec:
      containers:
        - name: cache
          image: memcached:1.6
          ports:
            - containerPort: 11211
          args: [--memory-limit=$(MEMORY_MEGABYTES)]
          envFrom:
            - configMapRef:
                name: settings
