"""The ready-made Evaluator retrieval."""

import random

import pytest


def build_turns(*turns):
    return [{"documents": [{"id": name, "content": f"All about\n{name}."} for name in ids]} for ids in turns]


@pytest.mark.parametrize(
    ("retrieved", "fields", "options", "expected_values"),
    [
        (["ab"], {}, {}, {}),
        (["ab"], {"expected": []}, {}, {}),
        (["ab"], {"expected": "a"}, {"relevant": "metadata.sources"}, {}),
        ([""], {"expected": "a"}, {}, {"recall": 0, "mrr": 0}),
        (["ab"], {"expected": "a"}, {}, {"recall": 1, "mrr": 1}),
        (["abc"], {"expected": ["c", "b", "y", "z", "z"]}, {}, {"recall": 1 / 2, "mrr": 1 / 2}),
        (["abc"], {"expected": ["c"]}, {"k": 2}, {"recall": 0, "mrr": 0}),
        (["ab", "ac"], {"expected": ["c"]}, {"k": 3}, {"recall": 1, "mrr": 1 / 3}),
        (["10"], {"expected": 0}, {}, {"recall": 1, "mrr": 1 / 2}),
        (["ab"], {"metadata": {"sources": ["b"]}}, {"relevant": "metadata.sources"}, {"recall": 1, "mrr": 1 / 2}),
        (["ab"], {"expected": {"ids": ["b"]}}, {"relevant": "expected.ids"}, {"recall": 1, "mrr": 1 / 2}),
        (["ab"], {"expected": ["ABOUT  b", "about z", " "]}, {"by": "text"}, {"recall": 1 / 2, "mrr": 1 / 2}),
    ],
)
def test_retrieval(run_evaluator, retrieved, fields, options, expected_values):
    values, _ = run_evaluator("retrieval", options, build_turns(*retrieved), **fields)
    assert values == expected_values


@pytest.mark.parametrize(
    ("document", "expected", "options", "expected_message"),
    [
        ({"content": "a"}, "a", {}, "the documents have no ids"),
        ({"id": "a"}, "a", {"by": "text"}, "the documents have no text"),
        ({"id": "a"}, {"ids": ["a"]}, {}, "expected should be one id or a list of them"),
    ],
)
def test_unmeasurable_retrieval_is_an_error_and_not_zero(run_evaluator, document, expected, options, expected_message):
    with pytest.raises(RuntimeError, match=f"ValueError: {expected_message}"):
        run_evaluator("retrieval", options, [{"documents": [document]}], expected=expected)


def test_retrieval_follows_its_definition(run_evaluator):
    rng = random.Random(4)
    for _ in range(200):
        ranked, relevant = rng.sample("abcdefgh", rng.randint(0, 8)), rng.sample("abcdefgh", rng.randint(1, 4))
        k = rng.randint(1, 8)
        ranks = [ranked.index(name) + 1 for name in relevant if name in ranked[:k]]
        values, _ = run_evaluator("retrieval", {"k": k}, build_turns(ranked), expected=relevant)
        assert values == {"recall": len(ranks) / len(relevant), "mrr": 1 / min(ranks) if ranks else 0}
