import random

import pytest

from rematch_contracts.models.conversations import Message, RecordingSource, TestCase
from rematch_contracts.models.reasoning import SplitText, split_reasoning


@pytest.mark.parametrize(
    "text",
    [
        "<think>Lyon?</think>\n\nParis",
        "\n<thinking>\nLyon?\n</thinking>Paris",
        "<thought>Lyon?</thought>Paris",
        "<reasoning>Lyon?</reasoning>Paris",
        "[THINK]Lyon?[/THINK]Paris",
        "Lyon?\n</think>\n\nParis",
        "Lyon?</think>Paris",
        "<mm:think>Lyon?</mm:think>Paris",
        "◁think▷Lyon?◁/think▷Paris",
        "<|channel>thought\nLyon?<channel|>Paris",
        "<|channel|>analysis<|message|>Lyon?<|end|><|start|>assistant<|channel|>final<|message|>Paris",
        "<|begin_of_thought|>Lyon?<|end_of_thought|>Paris",
        "<|begin_of_thought|>Lyon?<|end_of_thought|>\n\n<|begin_of_solution|>\n\nParis\n\n<|end_of_solution|>",
        "<|channel|>analysis<|message|>Lyon?<|end|>\n<|start|>assistant<|channel|>final<|message|>Paris<|return|>",
        "Lyon?</mm:think>Paris",
        "<think></think><think>Lyon?</think> Paris",
        "Paris\n<think>Lyon?</think>",
    ],
)
def test_tagged_reasoning_is_split_from_the_answer(text):
    assert split_reasoning(text) == SplitText(answer="Paris", reasoning="Lyon?")


@pytest.mark.parametrize(
    "text",
    [
        " a < b \n",
        "Models write <think>like this</think> first.",
        "It ends with `</think>`.",
        "The </think> tag ends it.",
        "The tag (</think>) ends it.",
        "Use **</think>** to end it.",
        "Use `re.sub(r'.*</think>', '', text)`.",
        "The format is: <think>\nsteps\n</think>",
        '{"rationale": "it leaked x</think>y", "score": 1}',
        '```json\n{"rationale": "x</think>y"}\n```',
        "For example:\n```\n<think>\nx\n</think>\n```",
    ],
)
def test_answer_that_mentions_a_tag_is_unchanged(text):
    assert split_reasoning(text) == SplitText(answer=text)


@pytest.mark.parametrize("opening_tag", ["", "<think>"])
@pytest.mark.parametrize(
    "reasoning", ["They ask about <think> tags.", "No <reasoning> tags.", "I end with `</think>` later."]
)
def test_reasoning_that_mentions_a_tag_is_not_in_the_answer(opening_tag, reasoning):
    assert split_reasoning(f"{opening_tag}{reasoning}\n</think>\n\nParis") == SplitText("Paris", reasoning)


def test_closing_tag_between_two_quotations_ends_reasoning():
    assert split_reasoning('<think>Not "Lyon"</think>"Paris"') == SplitText('"Paris"', 'Not "Lyon"')


@pytest.mark.parametrize("text", ["<think>Paris?", "Let me see.\n<think>Paris?"])
def test_text_that_ends_inside_reasoning_has_no_answer(text):
    assert split_reasoning(text) == SplitText(answer="", reasoning="Paris?", is_unfinished=True)


def test_no_prefix_of_a_reply_has_reasoning_in_its_answer():
    rng = random.Random(0)
    for _ in range(100):
        reasoning = "".join(rng.choices(["DRAFT", "\n", "```", "<think>", "<b>", '"', " "], k=8))
        text = f"<think>{reasoning}</think>\nParis"
        assert split_reasoning(text).answer == "Paris"
        assert not any("DRAFT" in split_reasoning(text[:length]).answer for length in range(len(text)))


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "<think>Lyon?</think>Paris"},
        {"content": "Paris", "reasoning_content": "Lyon?"},
        {"content": "Paris", "reasoning": "Lyon?", "reasoning_details": [{"type": "reasoning.text", "text": "Lyon?"}]},
        {"content": [{"type": "reasoning", "text": "Lyon?"}, {"type": "text", "text": "Paris"}]},
        {"content": [{"thought": True, "text": "Lyon?"}, {"text": "Paris"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Lyon?"}]}, {"text": "Paris"}]},
    ],
)
def test_recording_keeps_reasoning_out_of_the_reply(fields):
    case = TestCase(id="q", messages=[{"role": "user", "content": "<think>Hi"}, {"role": "assistant", **fields}])
    recording = case.get_recording()
    assert recording.turns[0].model_dump(exclude_defaults=True) == {
        "request": "<think>Hi",
        "reply": "Paris",
        "reasoning": "Lyon?",
    }
    assert recording.as_test_case("q", RecordingSource()).get_recording().turns == recording.turns


def test_reasoning_field_keeps_its_position_in_the_hashed_json():
    stored_json = b'{"role":"assistant","content":"a","name":"n","reasoning_content":"r"}'
    assert Message.model_validate_json(stored_json).to_canonical_json() == stored_json
