#!/usr/bin/env bash
# Compares two models in a new workspace, with only kcat and jq. KCAT_CONFIG names the broker and the login.
set -euo pipefail
[ $# = 3 ] || { echo "Usage: $0 BASE_URL CANDIDATE_MODEL BASELINE_MODEL" >&2; exit 2; }
url=$1 candidate=$2 baseline=$3
prefix=${REMATCH_TOPIC_PREFIX:-rematch.}
workspace=kcat-$(date +%s)-$$

# Takes an id, a type, and the data as a jq expression. kcat sends each line as one message.
message() {
  jq -cn --arg id "$1" --arg type "$2" --arg workspace "$workspace" \
    --arg url "$url" --arg candidate "$candidate" --arg baseline "$baseline" \
    '{specversion: "1.0", $id, source: "kcat", $type, $workspace, data: ('"$3"')}'
}

{
  message workspace CreateWorkspace '{}'
  message new RegisterPipelineVersion '{pipeline: "quiz", version: "new", openai: {base_url: $url, model: $candidate}}'
  message old RegisterPipelineVersion '{pipeline: "quiz", version: "old", openai: {base_url: $url, model: $baseline}}'
  message cases SaveDataset '{name: "capitals", test_cases: (
    {France: "Paris", Peru: "Lima", Norway: "Oslo", Italy: "Rome"} | to_entries | map(
      {id: .key, messages: [{role: "user", content: "What is the capital of \(.key)?"}], expected: .value}))}'
  message evaluator RegisterEvaluator '{name: "correct", use: "contains"}'
  message group SaveMetricGroup '{name: "quality", evaluators: ["correct"]}'
  message start StartExperiment '{name: "capitals", dataset: "capitals", metric_group: "quality",
    candidate: {pipeline: "quiz", version: "new"}, baseline: {pipeline: "quiz", version: "old"}}'
} | kcat -P -q -t "${prefix}commands" -k "$workspace" -X enable.idempotence=true

echo "Workspace $workspace"
exec 3< <(exec kcat -C -q -u -t "${prefix}events" -o beginning)
trap "kill $!" EXIT
jq -nr --unbuffered --arg workspace "$workspace" -f "$(dirname "$0")/follow.jq" <&3
