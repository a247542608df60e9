# Replaces the file of the same name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pages
data:
  index.html: <h1>Welcome</h1>
