#!/usr/bin/env bash
# Checks the chart, the alert rules and the dashboard's queries, without a cluster.
set -euo pipefail
cd "$(dirname "$0")/../.."
chart=deploy/helm/rematch
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

for values in $chart/values.yaml $chart/sandbox-values.yaml tests/deploy/all-options.yaml; do
  helm lint --strict --quiet $chart --values "$values"
  # The PodMonitor's schema is not one of Kubernetes' own.
  helm template rematch $chart --values "$values" --set podMonitor.enabled=false > "$scratch/rendered.yaml"
  kubernetes-validate --strict "$scratch/rendered.yaml"
done

promtool check rules deploy/monitoring/alerts.yaml
promtool test rules tests/deploy/alerts.yaml
jq '{groups: [{name: "dashboard", rules: [.panels[].targets[].expr] | to_entries | map(
  {record: "query_\(.key)", expr: (.value | gsub("\\$__\\w+"; "5m"))})}]}' deploy/monitoring/dashboard.json > "$scratch/queries.json"
promtool check rules "$scratch/queries.json"
