{{- if not .Values.secretsKey }}
{{- $name := print (include "rematch.name" .) "-secrets-key" }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "rematch.labels" . | nindent 4 }}
  annotations:
    # The database outlives the release, so its key must too.
    helm.sh/resource-policy: keep
# `helm template` cannot look up the existing key. Applying its output then fails, and does not replace the key.
immutable: true
data:
  secrets-key: {{ dig "data" "secrets-key" (randAlphaNum 48 | b64enc) $existing | quote }}
{{- end }}
