"""Judges whether the user's goal was met."""

RANGE = (0, 1)
PROMPT = """\
Task completion: by the end of the conversation, has the assistant done what the user wanted?

First work out the user's goal, with every constraint and any later change of mind. If there is an "expected", it \
describes the right outcome, even where that is to decline or to hand over.

Go by evidence. An action on another system, such as a booking or a refund, is done only if "tool_calls" show that it \
succeeded: a promise or a claim of success is not enough. A request for information or for writing is done when a \
reply delivers it. Tone, length and mistakes that were put right make no difference.

Score 1 if the whole goal is met. Score 0 if any part is undone, wrong, declined, handed over or still waiting on the \
user, unless "expected" calls for that, and name the part. Give no score in between.

The criterion does not apply if the user sets no task, or withdraws it for reasons of their own."""
