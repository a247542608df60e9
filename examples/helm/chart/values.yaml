image: busybox:1.37
replicas: 1
greeting: Hello
environment: unknown
