{{- $lease := toString .Values.leaderElection.leaseDuration }}
{{- if not (regexMatch "^[0-9]+s$" $lease) }}
{{- fail "leaderElection.leaseDuration must be in whole seconds, such as 40s" }}
{{- end }}
{{- range $shard := prepend .Values.shards (dict "id" "") }}
{{- $name := ternary "fleet-controller" (printf "fleet-controller-shard-%v" $shard.id) (empty $shard.id) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
spec:
  replicas: {{ $.Values.controller.replicas }}
  # A Deployment's selector cannot change, so this one is the same as in Fleet's chart.
  selector:
    matchLabels:
      app: fleet-controller
  template:
    metadata:
      labels:
        {{- include "fleet.selector" $shard.id | nindent 8 }}
        {{- with $.Values.extraLabels.fleetController }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $.Values.extraAnnotations.fleetController }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: fleet-controller
      nodeSelector: {{ merge dict ($shard.nodeSelector | default dict) $.Values.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      {{- include "fleet.pod" $ | trim | nindent 6 }}
      containers:
        - name: fleet-controller
          {{- include "fleet.container" $ | nindent 10 }}
          command: [fleet-controller]
          args:
            - --listen={{ $.Values.listenAddress }}:8080
            - --probe-port=8081
            {{- if $.Values.metrics.enabled }}
            - --metrics-listen={{ $.Values.listenAddress }}:8082
            {{- end }}
            - --leader-lease-seconds={{ trimSuffix "s" $lease }}
            - --log-format={{ $.Values.logFormat }}
            {{- if $.Values.debug }}
            - --log-level=debug
            {{- end }}
            {{- with $shard.id }}
            - --shard-id={{ . }}
            {{- end }}
            {{- range $.Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            {{- with $.Values.proxy }}
            - {name: HTTP_PROXY, value: {{ quote . }}}
            - {name: HTTPS_PROXY, value: {{ quote . }}}
            - {name: NO_PROXY, value: {{ quote $.Values.noProxy }}}
            {{- end }}
            {{- range $.Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 8082}
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ pick $.Values.resources "requests" "limits" | merge dict ($.Values.resources.fleetController | default dict) | toJson }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # The git cache, which may vanish at any time.
        - {name: tmp, emptyDir: {}}
{{- if $.Values.metrics.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: monitoring-{{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels:
    app: fleet-controller
spec:
  selector:
    {{- include "fleet.selector" $shard.id | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
{{- end }}
{{- end }}
---
# Webhooks. The name is Fleet's, so that an existing Ingress keeps working.
apiVersion: v1
kind: Service
metadata:
  name: gitjob
  namespace: {{ .Release.Namespace }}
spec:
  selector:
    {{- include "fleet.selector" "" | nindent 4 }}
  ports:
    - {name: http-80, port: 80, targetPort: http}
