apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-agent
  namespace: {{ .Release.Namespace }}
---
# A bundle may hold any kind, RBAC included, so the agent is an administrator of its cluster.
# A bundle is confined by its serviceAccount, which the agent then impersonates.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Namespace }}-fleet-agent-role
rules:
  - {apiGroups: ["*"], resources: ["*"], verbs: ["*"]}
  - {nonResourceURLs: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Namespace }}-fleet-agent-role-binding
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Namespace }}-fleet-agent-role}
subjects:
  - {kind: ServiceAccount, name: fleet-agent, namespace: {{ .Release.Namespace }}}
