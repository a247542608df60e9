resources:
  - ../../base
configMapGenerator:
  - name: settings
    literals:
      - MEMORY_MEGABYTES=64
