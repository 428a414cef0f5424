# Apart from secretsKey, credentials come only from Secrets that exist already. A {name, key} below is one key of such a Secret.

# Build it from deploy/Dockerfile, and push it to your registry.
image:
  repository: rematch
  tag: "" # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
  pullSecrets: []

apiKey: {name: rematch, key: api-key}

# The keys that encrypt workspaces' secrets, as {name, key}. Without it, Helm generates one and keeps it across upgrades.
# Set it if the chart is rendered with `helm template`, as by Argo CD.
secretsKey: {}

database:
  # The content store's, as {name, key}. Needed once any service has a databaseUrl of its own.
  storeUrl: {}
  # As {name, key}, for a URL with sslmode=verify-full.
  ca: {}

kafka:
  servers: kafka:9092
  tls: false
  # As {name, key}. It turns TLS on too.
  ca: {}
  # The name of a kubernetes.io/tls Secret, for mutual TLS.
  clientCertificate: ""
  sasl:
    # The name of a Secret with the keys username and password. Without it, there is no login.
    secret: ""
    mechanism: PLAIN # Or SCRAM-SHA-256, or SCRAM-SHA-512.

# How long SIGTERM waits for calls in flight. Pods get 20 seconds more.
drainSeconds: 25

# For every service. Each can be set again under services.
defaults:
  replicas: 1
  databaseUrl: {name: rematch, key: database-url}
  # By name: a value, or what Kubernetes takes under valueFrom.
  env: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # For replay, guide and scoring, which have jobs. It needs the external metric rematch_jobs_waiting.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 4
    waitingJobsPerReplica: 500
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

services:
  experiment-coordinator: {}
  replay: {}
  guide: {}
  scoring: {}
  results-projection: {}

# Needs the Prometheus Operator.
podMonitor:
  enabled: false
  labels: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}
