name: terse against chatty
dataset: cases.jsonl
candidate:
  pipeline: quiz
  version: terse
  openai:
    <<: &model
      base_url: http://127.0.0.1:8001/v1
      model: HuggingFaceTB/SmolLM2-135M-Instruct
      parameters: {temperature: 0, max_tokens: 32}
      concurrency: 1    # Waiting in the server's queue would count as Duration.
    system: Answer with one word only.
baseline:
  pipeline: quiz
  version: chatty
  openai:
    <<: *model
    system: You are a friendly teacher. Explain your answer.
metrics:
  - {name: correct, code: "metrics.py:correct"}
  - {name: words, code: "metrics.py:words"}
