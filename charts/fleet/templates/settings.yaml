{{- if not (has .Values.agentTLSMode (list "auto" "strict" "system-store")) }}
{{- fail "agentTLSMode must be auto, strict or system-store" }}
{{- end }}
{{- if and .Values.apiServerCA (not (contains "BEGIN CERTIFICATE" .Values.apiServerCA)) }}
{{- fail "apiServerCA must be PEM, not base64 or a file name: pass it with --set-file apiServerCA=ca.pem" }}
{{- end }}
{{- if .Values.insecureSkipHostKeyChecks }}
{{- fail "insecureSkipHostKeyChecks is not supported: put the host's key in additionalKnownHosts" }}
{{- end }}
{{- $config := pick .Values "apiServerURL" "agentTLSMode" "agentCheckinInterval" "manageAgent" "agentUpgradeBatch" "ignoreClusterRegistrationLabels" "gitClientTimeout" "disableSecurityContext" }}
{{- $_ := set $config "apiServerCA" (b64enc .Values.apiServerCA) }}
{{- $_ := set $config "systemDefaultRegistry" (include "fleet.registry" .) }}
{{- $_ := set $config "imagePullSecrets" .Values.global.cattle.imagePullSecrets }}
{{- $_ := set $config "agentImage" (include "fleet.image" (list . .Values.agentImage)) }}
{{- $_ := set $config "agentImagePullPolicy" .Values.agentImage.imagePullPolicy }}
{{- $_ := set $config "agentReplicas" .Values.agent.replicas }}
{{- $_ := set $config "agentLogFormat" .Values.logFormat }}
{{- $_ := set $config "registrationTokenTTLRequired" .Values.controller.registrationTokenTTL.required }}
{{- /* Unless it is asked to, an upgrade must not make a hub start writing to git. */}}
{{- $scansImages := (.Values.imagescan | default dict).enabled }}
{{- if kindIs "invalid" $scansImages }}
{{- $before := lookup "v1" "ConfigMap" .Release.Namespace "fleet-controller" }}
{{- $scansImages = or (not $before) (dig "data" "config" "" $before | fromYaml | dig "imageScanEnabled" false) }}
{{- else if not (kindIs "bool" $scansImages) }}
{{- fail "imagescan.enabled must be true or false" }}
{{- end }}
{{- $_ := set $config "imageScanEnabled" $scansImages }}
{{- if .Values.bootstrap.enabled }}
{{- $_ := set $config "bootstrap" (set (omit .Values.bootstrap "enabled") "agentTolerations" .Values.tolerations) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleet-controller
  namespace: {{ .Release.Namespace }}
data:
  config: |
    {{- toPrettyJson $config | nindent 4 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: known-hosts
  namespace: {{ .Release.Namespace }}
data:
  known_hosts: |
    {{- .Files.Get "known_hosts" | trim | nindent 4 }}
    {{- range .Values.additionalKnownHosts }}
    {{- trim . | nindent 4 }}
    {{- end }}
