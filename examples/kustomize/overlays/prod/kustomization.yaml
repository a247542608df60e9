resources:
  - ../../base
configMapGenerator:
  - name: settings
    literals:
      - MEMORY_MEGABYTES=1024
replicas:
  - name: cache
    count: 2
