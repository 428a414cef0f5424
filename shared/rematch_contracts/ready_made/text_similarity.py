"""Computes the F1 score of the word n-grams that the answer shares with `expected`."""

import json
import re
import unicodedata
from collections import Counter
from typing import Any

# Thai, Lao, Myanmar, Khmer, kana and Han have no spaces between words, so each character is a token.
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_TOKEN = re.compile(rf"[{_UNSPACED_SCRIPTS}]|[^\s{_UNSPACED_SCRIPTS}]+")


def validate_options(options: dict[str, Any]) -> None:
    if not 1 <= options["ngram"] <= 4:
        raise ValueError("ngram should be from 1 to 4")


def evaluate(conversation: Any, case: Any, *, ngram: int = 1, ignore_case: bool = True) -> float | None:
    accepted_values = case.expected if isinstance(case.expected, list) else [case.expected]
    expected_texts = [_format_expected(value) for value in accepted_values if value is not None]
    if not expected_texts:
        return None
    answer_tokens = _tokenize_text(conversation.answer, ignore_case)
    answer_ngrams_by_length: dict[int, Counter[tuple[str, ...]]] = {}
    best_score = 0.0
    for expected_text in expected_texts:
        expected_tokens = _tokenize_text(expected_text, ignore_case)
        if not (answer_tokens and expected_tokens):
            best_score = max(best_score, float(answer_tokens == expected_tokens))
            continue
        length = min(ngram, len(expected_tokens))  # Otherwise a short expected text could never match.
        if length not in answer_ngrams_by_length:
            answer_ngrams_by_length[length] = _count_ngrams(answer_tokens, length)
        expected_ngrams = _count_ngrams(expected_tokens, length)
        shared_count = (expected_ngrams & answer_ngrams_by_length[length]).total()
        answer_ngram_count = max(len(answer_tokens) - length + 1, 0)
        best_score = max(best_score, 2 * shared_count / (expected_ngrams.total() + answer_ngram_count))
    return best_score


def _format_expected(expected: Any) -> str:
    if isinstance(expected, float) and expected.is_integer():
        expected = int(expected)
    return expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)


def _tokenize_text(text: str, ignore_case: bool) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    text = text.casefold() if ignore_case else text
    # By Unicode category, since \w would split words at the vowel signs of Indic scripts.
    separators = {ord(character): " " for character in set(text) if unicodedata.category(character)[0] not in "LMN"}
    return _TOKEN.findall(text.translate(separators)) or text.split()


def _count_ngrams(tokens: list[str], length: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(length)), strict=False))
