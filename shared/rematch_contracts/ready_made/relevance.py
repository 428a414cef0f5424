"""Judges how directly the replies address the requests."""

RANGE = (1, 5)
PROMPT = """\
Relevance: how directly do the assistant's replies address what the user asked?

Read each request in the light of the turns before it. Leave aside whether a reply is true, and ignore "expected": a \
wrong answer to the right question is relevant. Length and polish earn nothing. A clarifying question is relevant \
when the request cannot be answered without it.

Give a whole number:
5: addresses every part of what was asked, with nothing beside the point.
4: addresses the main point, but skips a minor part or digresses a little.
3: addresses some of it, but skips a major part or buries it in unrelated matter.
2: is on the subject, but evades the request or answers another one.
1: is unrelated or empty.

The criterion does not apply if the user asks for nothing, as in a bare greeting or thanks."""
