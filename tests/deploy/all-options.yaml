image: {repository: registry.example/rematch, tag: "1", pullSecrets: [{name: registry}]}
secretsKey: {name: rematch, key: secrets-key}
database:
  storeUrl: {name: databases, key: store}
  ca: {name: database-ca, key: ca.crt}
kafka:
  servers: one:9093,two:9093
  tls: true
  ca: {name: kafka-ca, key: ca.crt}
  clientCertificate: kafka-client
  sasl: {secret: kafka-login, mechanism: SCRAM-SHA-512}
drainSeconds: 300
defaults:
  replicas: 2
  env: {REMATCH_TOPIC_PARTITIONS: 6}
  autoscaling: {enabled: true}
  podAnnotations: {team: evaluation}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{key: spot, operator: Exists}]
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, podAffinityTerm: {topologyKey: kubernetes.io/hostname}}
services:
  experiment-coordinator:
    databaseUrl: {name: databases, key: coordinator}
    env: {REMATCH_MAX_RESULTS: 20000000}
  replay:
    databaseUrl: {name: databases, key: replay}
    env:
      HTTPS_PROXY: {secretKeyRef: {name: proxy, key: url}}
  guide:
    databaseUrl: {name: databases, key: guide}
    autoscaling: {enabled: false}
  scoring:
    databaseUrl: {name: databases, key: scoring}
    resources: {limits: {memory: 8Gi}}
  results-projection:
    databaseUrl: {name: databases, key: projection}
    env: {REMATCH_OTLP_REDACT: ["card-[0-9]+"]}
podMonitor: {enabled: true, labels: {release: prometheus}}
ingress: {enabled: true, className: traefik, host: rematch.example, tlsSecret: rematch-tls, annotations: {a: b}}
