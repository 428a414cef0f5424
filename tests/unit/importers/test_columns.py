"""The column rules, which tables and flat records share."""

import csv
import io

import pytest

from rematch_importers.errors import InvalidFileError
from rematch_reporting.summaries import format_import_summary

CHAT = {"messages": [{"role": "user", "content": "Capital?"}]}


def serialize_csv(records):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in records for key in record)))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def summarize_case(case):
    return {"expected": case.expected} | {message.role: message.content for message in case.messages}


@pytest.fixture(params=["csv", "jsonl"])
def import_records(request, import_file):
    def read_records(records, **options):
        content = serialize_csv(records) if request.param == "csv" else records
        return import_file(f"cases.{request.param}", content, **options)

    return read_records


@pytest.mark.parametrize(
    "record",
    [
        {"question": "Capital?", "contexts": ["Text."], "answer": "Lyon", "ground_truths": ["Paris"]},
        {"question": "Capital?", "answer": "Lyon", "reference": "Paris"},
        {"question": "Capital?", "answer": "Lyon", "ground_truth": "Paris"},
        {"user_input": "Capital?", "response": "Lyon", "reference": "Paris"},
        {"input": "Capital?", "actual_output": "Lyon", "expected_output": "Paris"},
        {"Input": "Capital?", "actualOutput": "Lyon", "Expected-Output": "Paris"},
        {"input": "Capital?", "output": "Lyon", "target": "Paris"},
        {"question": "Capital?", "response": "Lyon", "answer": "Paris"},
    ],
)
def test_ground_truth_is_expected_and_old_output_is_the_recorded_reply(import_records, record):
    [case], _ = import_records([record])

    assert summarize_case(case) == {"user": "Capital?", "assistant": "Lyon", "expected": "Paris"}


def test_reference_that_is_a_link_needs_answer_column(import_records):
    records = [{"question": "Capital?", "answer": "Paris", "reference": "https://wiki.example/France"}]

    with pytest.raises(InvalidFileError, match=r"reference is a link.*answer_column"):
        import_records(records)
    [case], _ = import_records(records, answer_column="answer")
    assert summarize_case(case) == {"user": "Capital?", "expected": "Paris"}


def test_roles_do_not_depend_on_the_first_record(import_records):
    cases, _ = import_records([{"question": "a", "answer": "x"}, {"question": "b", "answer": "y", "ground_truth": "z"}])

    assert [case.expected for case in cases] == [None, "z"]


def test_ragas_response_without_reference_is_only_a_reply(import_records):
    [case], _ = import_records([{"user_input": "a", "response": "b", "retrieved_contexts": ["c", "it's d"]}])

    assert summarize_case(case) == {"user": "a", "assistant": "b", "expected": None}
    assert [document.content for document in case.turn_facts[0].documents] == ["c", "it's d"]


@pytest.mark.parametrize("cell", ["['a', \"b's\"]", "['a'\n \"b's\"]", '["a", "b\'s"]'])
def test_list_of_accepted_answers_is_parsed(import_records, cell):
    [case], _ = import_records([{"question": "q", "ground_truths": cell}])

    assert case.expected == ["a", "b's"]


def test_instruction_is_joined_with_input_and_system_prompt_is_sent(import_records):
    [case], _ = import_records(
        [{"instruction": "Translate.", "input": "Hi", "response": "Salut", "system": "Be brief."}]
    )

    assert summarize_case(case) == {"system": "Be brief.", "user": "Translate.\nHi", "expected": "Salut"}


def test_reasoning_in_an_output_is_not_expected(import_records):
    [case], _ = import_records([{"instruction": "Add.", "output": "<think>Maybe 5.</think>4"}])

    assert case.expected == "4"


@pytest.mark.parametrize("label", ["gpt-4", "A", "baseline", "System B", "Claude 3.5 Sonnet (new)", "基线"])
def test_label_in_a_system_column_is_metadata(import_records, label):
    [case], summary = import_records([{"question": "a", "system": label}])

    assert summarize_case(case) == {"user": "a", "expected": None}
    assert case.metadata == {"system": label}
    assert summary.field_roles["system"] == "metadata"
    assert "call it system_prompt" in summary.warnings[0]


@pytest.mark.parametrize(
    ("header", "text"),
    [("system", "You are a pirate"), ("system", "你是一个有用的助手"), ("system_prompt", "terse")],
)
def test_short_system_prompt_is_sent(import_records, header, text):
    [case], _ = import_records([{"question": "a", header: text}])

    assert summarize_case(case) == {"system": text, "user": "a", "expected": None}


def test_falsy_json_values_are_expected_values(import_file):
    values = [0, False, [], {}]

    cases, _ = import_file("cases.jsonl", [{"question": "a", "expected": value} for value in values])

    assert [case.expected for case in cases] == values


def test_tags_column_gives_tags(import_records):
    cases, _ = import_records([{"question": "a", "tags": "geo, easy; geo"}, {"question": "b", "tags": ["x, y", "z"]}])

    assert [case.tags for case in cases] == [["geo", "easy"], ["x, y", "z"]]


def test_column_options_override_detection_and_the_summary_shows_each_role(import_records):
    record = {"frage": "a", "soll": "b", "ist": "c", "expected": "d", "t": "e"}

    [case], summary = import_records([record], question_column="Frage", answer_column="soll", reply_column="ist")

    assert summarize_case(case) == {"user": "a", "assistant": "c", "expected": "b"}
    assert format_import_summary(summary, with_examples=False).splitlines()[1:] == [
        "  Fields: frage -> question, soll -> expected, ist -> recorded reply, expected -> metadata, t -> metadata.",
        "  Warning: expected is stored as metadata, not as expected. To use it, set the option answer_column.",
    ]


@pytest.mark.parametrize("name", ["expectd", "label", "bot_reply", "instructions", "expected_tools", "choices"])
def test_unused_field_that_could_affect_a_score_is_named(import_records, name):
    _, summary = import_records([{"question": "a", name: "b"}])

    [warning] = summary.warnings
    assert warning.startswith(f"{name} is stored as metadata")


@pytest.mark.parametrize("option", ["question_column", "answer_column", "reply_column"])
def test_option_that_names_no_column_is_rejected(import_records, option):
    with pytest.raises(InvalidFileError, match="no column is called absent"):
        import_records([{"question": "a"}], **{option: "absent"})


def test_mt_bench_turns_are_user_messages(import_records):
    [case], summary = import_records([{"question_id": 81, "turns": ["A city?", "Another?"]}])

    assert [message.content for message in case.messages] == ["A city?", "Another?"]
    assert summary.cluster_by == "metadata.question_id"


def test_deepeval_tool_calls_are_recorded(import_file):
    tools_called = [{"name": "find", "input_parameters": {"order": 7}, "output": "Leeds"}]
    record = {"input": "a", "actual_output": "b", "expected_output": None, "tools_called": tools_called}

    [case], _ = import_file("goldens.jsonl", [record])

    [turn] = case.get_recording().turns
    assert turn.reply == "b"
    assert [call.model_dump(exclude={"id"}) for call in turn.tool_calls] == [
        {"name": "find", "arguments": {"order": 7}, "result": "Leeds"}
    ]


@pytest.mark.parametrize(
    ("record", "options"),
    [
        ({"inputs": {"question": "a"}, "outputs": {"answer": "b"}}, {}),
        ({"item": {"question": "a", "ground_truth": "b"}}, {}),
        ({"name": "FAQ", "questions": [{"question": "a", "answer": "b"}]}, {}),
        ({"set": {"rows": [{"question": "a", "answer": "b"}]}}, {"path": "set.rows"}),
        ({"input": {"text": "a"}, "expected": "b"}, {"question_column": "input.text"}),
        ({"question": "a", "answers": {"text": ["b"], "answer_start": [3]}}, {}),
        ({"prompt": "a", "response": {"choices": [{"message": {"role": "assistant", "content": "b"}}]}}, {}),
    ],
)
def test_nested_flat_records_are_read(import_file, record, options):
    [case], _ = import_file("cases.json", [record], **options)

    assert summarize_case(case) == {"user": "a", "expected": "b"}


@pytest.mark.parametrize(
    ("record", "expected_error"),
    [
        ({"question": ["a", "b"], "answer": ["c", "d"]}, "question: should be text, not a list"),
        ({"question": {"0": "a"}}, "question: should be text, not an object"),
        ({"input": "a", "log": CHAT["messages"]}, "Set the option path to log"),
        ({"frage": "a"}, "keys: frage. If one is the question, set question_column"),
    ],
)
def test_record_that_could_be_misread_is_rejected(import_file, record, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        import_file("cases.jsonl", [record])


def test_column_options_apply_to_chat_logs(import_file):
    records = [CHAT | {"grading": {"city": "Paris"}, "answer": "Lyon"}, CHAT | {"ideal": "Rome"}]

    cases, summary = import_file("log.jsonl", records, answer_column="grading.city", reply_column="answer")

    assert summarize_case(cases[0]) == {"user": "Capital?", "assistant": "Lyon", "expected": "Paris"}
    assert cases[1].expected is None
    assert summary.field_roles["answer"] == "recorded reply"


def test_summary_shows_the_roles_of_a_chat_log(import_file):
    _, summary = import_file("log.jsonl", [CHAT | {"system": "a", "response": "b", "ideal": "c", "user": "d"}])

    assert summary.field_roles == {
        "messages": "messages",
        "system": "system prompt",
        "response": "recorded reply",
        "ideal": "expected",
        "user": "metadata",
    }


@pytest.mark.parametrize(
    ("name", "content", "options", "expected_error"),
    [
        ("a.csv", "question\na\n", {"path": "log"}, "path does not apply to a CSV"),
        ("a.csv", "question,rematch_test_case\na,\n", {"reply_column": "b"}, "reply_column does not apply"),
        ("a.jsonl", [CHAT], {"answer_column": "gold"}, "answer_column: no record has a value in gold"),
        ("a.jsonl", [CHAT], {"question_column": "ask"}, "no column is called ask"),
        ("a.jsonl", [CHAT["messages"]], {"question_column": "ask"}, "question_column does not apply"),
        ("a.jsonl", [{"resourceSpans": []}], {"answer_column": "a"}, "answer_column does not apply to traces"),
    ],
)
def test_option_without_effect_is_rejected(import_file, name, content, options, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        import_file(name, content, **options)


def test_field_names_in_the_summary_are_redacted(import_records):
    _, summary = import_records([{"question": "a", "expected_for_ada": "b"}], redact=["_ada"])

    assert "_ada" not in summary.model_dump_json()
    assert summary.warnings


@pytest.mark.parametrize(("references", "expected"), [(["2", "6"], "6"), (["2", ""], None)])
def test_mt_bench_expects_only_the_last_reference(import_records, references, expected):
    [case], _ = import_records([{"turns": ["1 + 1?", "Times 3?"], "reference": references}])

    assert case.expected == expected
    assert "reference" in case.metadata


@pytest.mark.parametrize("name", ["context", "passage", "chosen", "messages"])
def test_context_or_reply_that_becomes_metadata_is_named(import_file, name):
    _, summary = import_file("cases.jsonl", [{"question": "a"}, {"question": "b", name: "c"}])

    [warning] = summary.warnings
    assert warning.startswith(f"{name} is stored as metadata")


def test_response_is_the_recorded_reply_only_beside_user_input(import_records):
    [ragas_case], _ = import_records([{"user_input": "a", "response": "b"}])
    [plain_case], _ = import_records([{"prompt": "a", "response": "b"}])
    [explicit_case], _ = import_records([{"user_input": "a", "response": "b"}], answer_column="response")

    assert summarize_case(ragas_case) == {"user": "a", "assistant": "b", "expected": None}
    assert summarize_case(plain_case) == summarize_case(explicit_case) == {"user": "a", "expected": "b"}


def test_synonyms_of_expected_in_different_records_are_merged(import_file):
    records = [{"question": "q", name: name} for name in ("answer", "expected", "ground_truth")]

    cases, _ = import_file("cases.jsonl", records)

    assert list(map(summarize_case, cases)) == [
        {"user": "q", "expected": name} for name in ("answer", "expected", "ground_truth")
    ]


def test_answer_beside_an_empty_expected_is_a_reply_with_a_warning(import_records):
    cases, summary = import_records(
        [{"question": "a", "answer": "x", "expected": None}, {"question": "b", "expected": "y"}]
    )

    assert [case.expected for case in cases] == [None, "y"]
    assert summary.warnings == [
        "Some test cases have no expected value: they have answer (recorded reply) but no expected."
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"input": "Even?", "choices": ["3", "2", "1"], "target": "B"},
        {"question": "Even?", "subject": "algebra", "choices": ["3", "2", "1"], "answer": 1},
        {"question": "Even?", "options": ["3", "2", "1"], "answer": "B"},
        {"question": "Even?", "A": "3", "B": "2", "C": "1", "answer": "B"},
        {"question": "Even?\n\nA. 3\nB. 2\nC. 1", "choices": ["3", "2", "1"], "answer": "B"},
    ],
)
def test_choices_are_part_of_the_question(import_records, record):
    [case], _ = import_records([record])

    question = "Even?\n\nA. 3\nB. 2\nC. 1\n\nAnswer with only the label of the correct choice."
    assert summarize_case(case) == {"user": question, "expected": "B"}


@pytest.mark.parametrize("choices", [["3", "1"], {"A": 3, "B": 1}, {"label": ["A", "B"], "text": ["3", "1"]}])
def test_expected_text_of_a_choice_is_not_an_index(import_file, choices):
    [case], _ = import_file("cases.jsonl", [{"question": "Least?", "choices": choices, "answer": "1"}])

    assert summarize_case(case) == {"user": "Least?\n\nA. 3\nB. 1", "expected": "1"}


def test_choice_index_out_of_range_is_rejected(import_file):
    with pytest.raises(InvalidFileError, match="not a zero-based index of the 2 choices"):
        import_file("cases.jsonl", [{"question": "q", "choices": ["x", "y"], "answer": 2}])
