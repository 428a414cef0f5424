import pytest

from rematch_importers.errors import InvalidFileError

CONFIG = """\
prompts: ["Answer: {{question}}"]
defaultTest:
  vars: {tone: calm}
  assert: [{type: not-icontains, value: sorry, weight: 2}]
tests:
  - description: agent
    vars: {question: ["Number?", "Code?"], code: 007}
    threshold: 0.5
    assert:
      - {type: equals, value: "{{ code }}"}
      - {type: llm-rubric, value: no}
"""


def test_configuration_gives_a_test_case_for_each_combination_with_the_defaults(import_file):
    cases, summary = import_file("promptfooconfig.yaml", CONFIG)

    assert [case.messages[0].content for case in cases] == ["Number?", "Code?"]
    assert cases[0].expected == "007"
    assert cases[0].inputs == {"tone": "calm", "code": "007"}
    assert cases[0].metadata == {
        "description": "agent",
        "threshold": 0.5,
        "assertions": [
            {"type": "equals", "value": "007"},
            {"type": "llm-rubric", "value": "no"},
            {"type": "not-icontains", "value": "sorry", "weight": 2},
        ],
    }
    assert summary.warnings[0].startswith("prompts are not applied")
    assert summary.warnings[1] == "These assertions are stored, but cannot be run: llm-rubric (2)."


def test_table_and_json_lines_give_the_same_test_case(import_file):
    table = 'question,__expected1,__expected2,__providerOutput\na,b,"contains-any: ""1,000"", c",d\n'
    assertions = [{"type": "equals", "value": "b"}, {"type": "contains-any", "value": ["1,000", "c"]}]

    [table_case], _ = import_file("tests.csv", table)
    [json_case], _ = import_file(
        "tests.jsonl", [{"vars": {"question": "a"}, "assert": assertions, "providerOutput": "d"}]
    )

    assert table_case.to_canonical_json() == json_case.to_canonical_json()
    assert json_case.get_recording().turns[0].reply == "d"


@pytest.mark.parametrize(
    ("test", "expected_warning"),
    [
        ({"assert": [{"type": "equals", "value": "file://a.txt"}]}, "equals with a file"),
        ({"assert": [{"type": "equals", "value": "{{a | upper}}"}]}, "or a template"),
        ({"assert": [{"type": "equals", "value": "a"}], "options": {"transform": "f"}}, "equals with transform"),
        ({"assert": [{"type": "contains"}]}, "the assertion contains needs a value"),
    ],
)
def test_assertion_that_cannot_run_is_named_and_is_not_expected(import_file, test, expected_warning):
    [case], summary = import_file("tests.jsonl", [{"vars": {"question": "a"}, **test}])

    assert case.expected is None
    assert expected_warning in summary.warnings[0]


def test_expected_variable_is_not_sent_to_the_pipeline(import_file):
    [case], _ = import_file("tests.csv", "text,expected,__expected\na,b,icontains:{{expected}}\n")

    assert case.messages[0].content == "a"
    assert case.inputs == {}
    assert case.expected == "b"
    assert case.metadata["assertions"] == [{"type": "icontains", "value": "b"}]


@pytest.mark.parametrize("key", ["assert", "assertions"])
@pytest.mark.parametrize("record", [{"question": "a"}, {"messages": [{"role": "user", "content": "a"}]}])
@pytest.mark.parametrize("fields", [{}, {"expected": "b"}])
def test_any_record_can_have_assertions(import_file, key, record, fields):
    [case], summary = import_file("cases.jsonl", [record | fields | {key: [{"type": "is-json"}]}])

    assert case.metadata == {"assertions": [{"type": "is-json"}]}
    assert summary.warnings == []


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("prompts: [a]\ntests: file://tests.csv\n", "test 1: the test refers to another file"),
        ("- vars: {question: 'file://a.txt'}\n", "line 1: the variable question refers to a file"),
        ("prompts: [a]\nscenarios: [{}]\n", "scenarios cannot be imported"),
    ],
)
def test_tests_that_are_not_in_the_file_are_rejected(import_file, content, expected_error):
    with pytest.raises(InvalidFileError, match=expected_error):
        import_file("tests.yaml", content)
