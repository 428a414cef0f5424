{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "rematch.name" . }}
  labels: {{ include "rematch.labels" . | fromYaml | merge (deepCopy .Values.podMonitor.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "rematch.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: probes
      path: /metrics
      # The alerts, the dashboard and the autoscalers tell the services apart by this label.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: service}
{{- end }}
