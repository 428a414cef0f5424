{{/* Short enough that the longest service's name still fits behind it. */}}
{{- define "rematch.name" -}}
{{ contains "rematch" .Release.Name | ternary .Release.Name (print .Release.Name "-rematch") | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "rematch.labels" -}}
app.kubernetes.io/name: rematch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Each service's values, over the defaults. */}}
{{- define "rematch.services" -}}
{{- range $name, $own := .Values.services }}
{{- $service := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy $own) }}
{{- $_ := set $service "scales" (and $service.autoscaling.enabled (has $name (list "replay" "guide" "scoring"))) }}
{{- if and $own.databaseUrl (not $.Values.database.storeUrl) }}
{{- fail (printf "%s has a databaseUrl of its own, so set database.storeUrl too" $name) }}
{{- end }}
{{- if hasKey $service.env "REMATCH_DRAIN_SECONDS" }}
{{- fail "Set drainSeconds instead of REMATCH_DRAIN_SECONDS, so that the grace period follows" }}
{{- end }}
{{ dict $name $service | toYaml }}
{{- end }}
{{- end }}

{{/* The variables that the chart sets for one service, in the form of the values' env. */}}
{{- define "rematch.settings" -}}
{{- $values := .root.Values -}}
HOME: /tmp
REMATCH_PROBE_HOST: 0.0.0.0
REMATCH_PROBE_PORT: 9400
REMATCH_DRAIN_SECONDS: {{ $values.drainSeconds }}
REMATCH_DATABASE_URL: {secretKeyRef: {{ toJson .service.databaseUrl }}}
{{- with $values.database.storeUrl }}
REMATCH_STORE_DATABASE_URL: {secretKeyRef: {{ toJson . }}}
{{- end }}
{{- if $values.database.ca }}
PGSSLROOTCERT: /etc/rematch/database-ca.crt
{{- end }}
REMATCH_KAFKA_SERVERS: {{ quote $values.kafka.servers }}
REMATCH_KAFKA_TLS: {{ $values.kafka.tls }}
{{- if $values.kafka.ca }}
REMATCH_KAFKA_CA_FILE: /etc/rematch/kafka-ca.crt
{{- end }}
{{- if $values.kafka.clientCertificate }}
REMATCH_KAFKA_CLIENT_CERT_FILE: /etc/rematch/kafka-client.crt
REMATCH_KAFKA_CLIENT_KEY_FILE: /etc/rematch/kafka-client.key
{{- end }}
{{- with $values.kafka.sasl.secret }}
REMATCH_KAFKA_SASL_MECHANISM: {{ $values.kafka.sasl.mechanism }}
REMATCH_KAFKA_USERNAME: {secretKeyRef: {name: {{ quote . }}, key: username}}
REMATCH_KAFKA_PASSWORD: {secretKeyRef: {name: {{ quote . }}, key: password}}
{{- end }}
{{- if ne .name "experiment-coordinator" }}
{{- $generated := dict "name" (print (include "rematch.name" .root) "-secrets-key") "key" "secrets-key" }}
REMATCH_SECRETS_KEY: {secretKeyRef: {{ toJson ($values.secretsKey | default $generated) }}}
{{- end }}
{{- if eq .name "results-projection" }}
REMATCH_API_KEY: {secretKeyRef: {{ toJson $values.apiKey }}}
REMATCH_HTTP_HOST: 0.0.0.0
REMATCH_HTTP_PORT: 8400
{{- end }}
{{- end }}

{{- define "rematch.env" -}}
{{- $env := include "rematch.settings" . | fromYaml }}
{{- range $name, $value := .service.env }}
{{- $_ := set $env $name $value }}
{{- end }}
{{- range $name, $value := $env }}
- name: {{ $name }}
  {{- if kindIs "map" $value }}
  valueFrom: {{ toJson $value }}
  {{- else }}
  {{- /* As JSON, since quote alone would write a million as 1e+06. */}}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The sources of the files in /etc/rematch. */}}
{{- define "rematch.certificates" -}}
{{- range $path, $ca := dict "database-ca.crt" .Values.database.ca "kafka-ca.crt" .Values.kafka.ca }}
{{- with $ca }}
- secret:
    name: {{ quote .name }}
    items: [{key: {{ quote .key }}, path: {{ $path }}}]
{{- end }}
{{- end }}
{{- with .Values.kafka.clientCertificate }}
- secret:
    name: {{ quote . }}
    items: [{key: tls.crt, path: kafka-client.crt}, {key: tls.key, path: kafka-client.key}]
{{- end }}
{{- end }}
