"""Format names that several modules report in `ImportSummary.format`."""

NATIVE_FORMAT = "Rematch"
OPENAI_FORMAT = "OpenAI chat"
PROMPTFOO_FORMAT = "promptfoo tests"
FLAT_RECORD_FORMAT = "question/answer records"
