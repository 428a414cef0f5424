{{- if .Values.ingress.enabled }}
{{- $host := required "Set ingress.host" .Values.ingress.host | quote }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "rematch.name" . }}
  labels: {{- include "rematch.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls: [{hosts: [{{ $host }}], secretName: {{ quote . }}}]
  {{- end }}
  rules:
    - host: {{ $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "rematch.name" . }}, port: {name: http}}
{{- end }}
