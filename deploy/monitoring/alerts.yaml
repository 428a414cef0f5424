# Each target needs a `service` label with its service's name. docs/runbook.md says what to do about each alert.
# Every replica reports the whole service's gauges, so those take max, while counters add up.
groups:
  - name: rematch
    rules:
      - alert: RematchServiceAbsent
        expr: >-
          absent(rematch_ready{service="experiment-coordinator"})
          or absent(rematch_ready{service="replay"})
          or absent(rematch_ready{service="guide"})
          or absent(rematch_ready{service="scoring"})
          or absent(rematch_ready{service="results-projection"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica of {{ $labels.service }} reports."}

      - alert: RematchServiceNotReady
        expr: max by (namespace, service) (rematch_ready) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica of {{ $labels.service }} is ready."}

      - alert: RematchOutboxStuck
        expr: max by (namespace, service) (rematch_outbox_age_seconds) > 60
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.service }} cannot send its messages to Kafka."}

      - alert: RematchConsumerBehind
        expr: max by (namespace, service, topic) (rematch_consumer_lag_messages) > 1000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.service }} is behind on {{ $labels.topic }}."}

      - alert: RematchJobsNotTaken
        expr: >-
          max by (namespace, service) (rematch_jobs{state="waiting"}) > 0
          and max by (namespace, service) (rematch_jobs{state="held"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Jobs wait in {{ $labels.service }}, and no replica works on any."}

      - alert: RematchCallsFailing
        expr: >-
          sum by (namespace, service) (rate(rematch_failed_calls_total{fault!="refused"}[10m]))
          > sum by (namespace, service) (rate(rematch_call_seconds_count[10m]))
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Most calls from {{ $labels.service }} fail."}

      # A counter appears with its first dead letter, which increase alone would miss.
      - alert: RematchDeadLetters
        expr: >-
          sum by (namespace, topic) (
            increase(rematch_dead_letters_total[15m]) > 0
            or (rematch_dead_letters_total > 0 unless rematch_dead_letters_total offset 15m)
          )
        labels: {severity: warning}
        annotations: {summary: "Messages on {{ $labels.topic }} were set aside."}

      - alert: RematchSpendHigh
        expr: sum by (namespace, workspace) (increase(rematch_spend_usd_total[1h])) > 100
        labels: {severity: warning}
        annotations: {summary: "The workspace {{ $labels.workspace }} spent over 100 USD in an hour."}
