apiVersion: v1
kind: Service
metadata:
  name: {{ include "rematch.name" . }}
  labels: {{- include "rematch.labels" . | nindent 4 }}
spec:
  selector: {{- include "rematch.labels" . | nindent 4 }}
    app.kubernetes.io/component: results-projection
  ports:
    - {name: http, port: 8400, targetPort: http}
