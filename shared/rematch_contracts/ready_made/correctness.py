"""Judges whether the answer agrees in substance with `expected`."""

RANGE = (0, 1)
PROMPT = """\
Correctness: does the assistant's final answer agree in substance with "expected"?

Take "expected" as true, even where you would answer otherwise. If it is a list of alternative answers, agreeing with \
one is enough; if the question asks for several things and the list gives them, all are needed.

Wording, language, format, length and equivalent ways of writing a number, unit or date make no difference. Further \
detail is fine unless it contradicts "expected".

Score 1 if the answer gives all that is essential in "expected" and contradicts none of it. Score 0 if it contradicts \
it, lacks an essential part, offers conflicting answers without choosing, or declines where "expected" gives an \
answer. Give no score in between.

The criterion does not apply if there is no "expected": do not put your own answer in its place."""
