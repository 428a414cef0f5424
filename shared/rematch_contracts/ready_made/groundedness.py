"""Judges whether documents and tool results support every claim."""

RANGE = (0, 1)
PROMPT = """\
Groundedness: is every factual claim of the assistant supported by its sources?

The sources are the "documents" and the results of "tool_calls", in the claim's turn or an earlier one. What the user \
said supports claims about the user's own situation. Your own knowledge, "expected" and the assistant's earlier \
replies are not sources: a claim that is true but in no source is unsupported.

Go through the claims one by one. A paraphrase, a summary or simple arithmetic on the sources is supported. \
Greetings, questions and admissions of not knowing are not claims. Leaving something out is no fault here.

Score 1 if every claim is supported. Score 0 if any claim contradicts the sources or goes beyond them, and name that \
claim. Give no score in between.

The criterion does not apply if there are no documents and no tool results, or if the assistant makes no factual \
claim."""
