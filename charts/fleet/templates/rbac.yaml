apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-controller
  namespace: {{ .Release.Namespace }}
---
# The controller holds every right that it grants to agents, so it needs neither `bind` nor `escalate`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: fleet-controller
rules:
  - apiGroups: [fleet.cattle.io]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete]
  # Git credentials, Helm values and agents' tokens, in namespaces that come and go.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  # Settings, known hosts, and the ConfigMaps that bundles take along to clusters.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, patch, delete]
  # A namespace for each cluster, with an account for its agent.
  - apiGroups: [""]
    resources: [namespaces, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterrolebindings]
    verbs: [create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [fleet-bundle-deployment, fleet-content]
    verbs: [get, create, patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: fleet-controller}
subjects:
  - {kind: ServiceAccount, name: fleet-controller, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-controller
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-controller
  namespace: {{ .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: fleet-controller}
subjects:
  - {kind: ServiceAccount, name: fleet-controller, namespace: {{ .Release.Namespace }}}
{{- if and .Values.bootstrap.enabled (not .Values.bootstrap.localAgentDisabled) }}
---
# Installs the agent of the Cluster "local", and so needs every right that the agent gets. No pod runs as it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleet-controller-bootstrap
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: fleet-controller-local-bootstrap
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: fleet-controller-bootstrap, namespace: {{ .Release.Namespace }}}
{{- end }}
