apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
    spec:
      containers:
        - name: greeter
          image: {{ .Values.image }}
          command: [sh, -c, 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
          env:
            - name: GREETING
              value: {{ printf "%s (%s)" .Values.greeting .Values.environment | quote }}
          ports:
            - containerPort: 8080
