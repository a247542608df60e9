apiVersion: v1
kind: ConfigMap
metadata:
  name: pages
data:
  index.html: <h1>Under construction</h1>
