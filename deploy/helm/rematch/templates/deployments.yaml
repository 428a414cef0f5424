{{- $certificates := include "rematch.certificates" . | trim }}
{{- range $name, $service := include "rematch.services" . | fromYaml }}
{{- $serves := eq $name "results-projection" }}
{{- $labels := printf "%s\napp.kubernetes.io/component: %s" (include "rematch.labels" $) $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "rematch.name" $ }}-{{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not $service.scales }}
  replicas: {{ $service.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations: {{ toJson $service.podAnnotations }}
    spec:
      terminationGracePeriodSeconds: {{ add $.Values.drainSeconds 20 }}
      automountServiceAccountToken: false
      # Kubernetes would set variables named after the Services, which could pass for settings.
      enableServiceLinks: false
      # The pause container then reaps the processes that users' code leaves behind.
      shareProcessNamespace: true
      securityContext:
        fsGroup: {{ $service.securityContext.runAsGroup }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $service.nodeSelector }}
      tolerations: {{ toJson $service.tolerations }}
      affinity: {{ toJson $service.affinity }}
      containers:
        - name: {{ $name }}
          image: {{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          command: [rematch, service, {{ $name }}]
          env: {{- include "rematch.env" (dict "root" $ "name" $name "service" $service) | trim | nindent 12 }}
          ports:
            - {name: probes, containerPort: 9400}
            {{- if $serves }}
            - {name: http, containerPort: 8400}
            {{- end }}
          startupProbe:
            httpGet: {path: /live, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /live, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            {{- if $serves }}
            # Unlike /ready, it does not need Kafka, so reads go on while Kafka is down.
            httpGet: {path: /health, port: http}
            {{- else }}
            httpGet: {path: /ready, port: probes}
            {{- end }}
            timeoutSeconds: 5
          {{- if $serves }}
          lifecycle:
            # Requests still arrive until every node has learnt that the pod is leaving.
            preStop: {exec: {command: [sleep, "5"]}}
          {{- end }}
          resources: {{ toJson $service.resources }}
          securityContext: {{ toJson $service.securityContext }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $certificates }}
            - {name: certificates, mountPath: /etc/rematch, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with $certificates }}
        - name: certificates
          projected:
            defaultMode: 0440
            sources: {{- . | nindent 14 }}
        {{- end }}
{{- end }}
