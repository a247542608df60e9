apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleet-agent
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ .Values.agent.replicas }}
  # A pod is ready once it has reached the hub, so the old one stays until then.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: fleet-agent}
  template:
    metadata:
      labels: {app: fleet-agent}
    spec:
      serviceAccountName: fleet-agent
      nodeSelector: {{ merge dict .Values.fleetAgent.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Equal, value: "true", effect: NoSchedule}
        - {key: cattle.io/os, operator: Equal, value: linux, effect: NoSchedule}
        {{- range .Values.fleetAgent.tolerations }}
        - {{ toJson . }}
        {{- end }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 1
              preference:
                matchExpressions: [{key: fleet.cattle.io/agent, operator: In, values: ["true"]}]
      {{- if .Values.fleetAgent.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.global.cattle.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- if not .Values.disableSecurityContext }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      {{- end }}
      containers:
        - name: fleet-agent
          image: "{{ with .Values.global.cattle.systemDefaultRegistry }}{{ trimSuffix "/" . }}/{{ end }}{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.imagePullPolicy }}
          command: [fleet-agent]
          {{- if .Values.fleetAgent.hostNetwork }}
          # The old and the new pod could not share a port of their node.
          args: [--ready-file=/tmp/ready]
          readinessProbe:
            exec: {command: [test, -f, /tmp/ready]}
            periodSeconds: 5
          {{- else }}
          args: [--probe-port=8081]
          readinessProbe:
            httpGet: {path: /readyz, port: 8081}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: 8081}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- end }}
          env:
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: CHECKIN_INTERVAL, value: {{ quote .Values.agentCheckinInterval }}}
            - {name: LOG_FORMAT, value: {{ quote .Values.logFormat }}}
            {{- if .Values.debug }}
            - {name: LOG_LEVEL, value: debug}
            {{- end }}
            {{- with .Values.proxy }}
            - {name: HTTP_PROXY, value: {{ quote . }}}
            - {name: HTTPS_PROXY, value: {{ quote . }}}
            - {name: NO_PROXY, value: {{ quote $.Values.noProxy }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson .Values.resources }}
          {{- if not .Values.disableSecurityContext }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
---
# For clusters that deny traffic by default. The agent only ever connects outwards.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fleet-agent
  namespace: {{ .Release.Namespace }}
spec:
  podSelector:
    matchLabels: {app: fleet-agent}
  policyTypes: [Egress]
  egress: [{}]
