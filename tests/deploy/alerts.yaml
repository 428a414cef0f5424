# For promtool: each alert fires on its fault, and not on the healthy series beside it.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'rematch_ready{service="experiment-coordinator"}', values: 1x30}
      - {series: 'rematch_ready{service="results-projection"}', values: 1x30}
      - {series: 'rematch_ready{service="replay", pod="a"}', values: 0x30}
      - {series: 'rematch_ready{service="replay", pod="b"}', values: 1x30}
      - {series: 'rematch_ready{service="scoring"}', values: 0x30}
      - {series: 'rematch_outbox_age_seconds{service="replay"}', values: 0x30}
      - {series: 'rematch_outbox_age_seconds{service="scoring"}', values: 0+60x30}
      - {series: 'rematch_consumer_lag_messages{service="replay", pod="a"}', values: 600x30}
      - {series: 'rematch_consumer_lag_messages{service="replay", pod="b"}', values: 600x30}
      - {series: 'rematch_consumer_lag_messages{service="scoring"}', values: 2000x30}
      - {series: 'rematch_jobs{service="replay", state="waiting"}', values: 9x30}
      - {series: 'rematch_jobs{service="replay", state="held"}', values: 4x30}
      - {series: 'rematch_jobs{service="scoring", state="waiting"}', values: 9x30}
      - {series: 'rematch_jobs{service="scoring", state="held"}', values: 0x30}
      - {series: 'rematch_call_seconds_count{service="replay"}', values: 0+1x30}
      - {series: 'rematch_failed_calls_total{service="replay", fault="refused"}', values: 0+9x30}
      - {series: 'rematch_call_seconds_count{service="scoring"}', values: 0x30}
      - {series: 'rematch_failed_calls_total{service="scoring", fault="broke"}', values: 0+9x30}
      - {series: 'rematch_dead_letters_total{topic="commands"}', values: _x25 1x5}
      - {series: 'rematch_dead_letters_total{topic="replay.events"}', values: 3x30}
      - {series: 'rematch_spend_usd_total{workspace="thrifty"}', values: 500+1x30}
      - {series: 'rematch_spend_usd_total{workspace="lavish"}', values: 0+5x30}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="RematchServiceAbsent", service="guide"}', value: 1}
          - {labels: '{alertname="RematchServiceNotReady", service="scoring"}', value: 1}
          - {labels: '{alertname="RematchOutboxStuck", service="scoring"}', value: 1}
          - {labels: '{alertname="RematchConsumerBehind", service="scoring"}', value: 1}
          - {labels: '{alertname="RematchJobsNotTaken", service="scoring"}', value: 1}
          - {labels: '{alertname="RematchCallsFailing", service="scoring"}', value: 1}
          - {labels: '{alertname="RematchDeadLetters", topic="commands"}', value: 1}
          - {labels: '{alertname="RematchSpendHigh", workspace="lavish"}', value: 1}
