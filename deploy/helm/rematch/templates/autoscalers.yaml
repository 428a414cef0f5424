{{- range $name, $service := include "rematch.services" . | fromYaml }}
{{- if $service.scales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "rematch.name" $ }}-{{ $name }}
  labels: {{- include "rematch.labels" $ | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "rematch.name" $ }}-{{ $name }}}
  minReplicas: {{ $service.autoscaling.minReplicas }}
  maxReplicas: {{ $service.autoscaling.maxReplicas }}
  metrics:
    # Every replica reports the whole service's number, so as a metric of pods it would never fall with more of them.
    - type: External
      external:
        metric:
          name: rematch_jobs_waiting
          selector:
            matchLabels: {service: {{ $name }}}
        target: {type: AverageValue, averageValue: {{ int $service.autoscaling.waitingJobsPerReplica | quote }}}
{{- end }}
{{- end }}
