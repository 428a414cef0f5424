# yaml-language-server: $schema=experiment.schema.json
name: my first comparison
dataset: cases.jsonl
candidate:
  pipeline: support
  python: "agent:answer"
  # Or a model, in place of the line above:
  # openai: {base_url: "https://api.openai.com/v1", model: my-model, api_key_env: OPENAI_API_KEY}
baseline:
  pipeline: support
  # version: v1    # A promise that it does not change: it is replayed once, and reused from then on.
  python: "agent:old_answer"
metrics:
  - {name: correct, code: "metrics.py:correct"}
  - {name: has_number, use: regex, pattern: "\\d"}
gates:
  - {metric: correct, never: false}
  # With a few hundred test cases, allow for chance instead:
  # - {metric: correct, max_drop: 0.02}
