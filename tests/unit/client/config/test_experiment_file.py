import pytest

from rematch.config.experiment_file import ExperimentFile
from rematch.config.python_code import read_code
from rematch.config.yaml_file import read_model
from rematch_importers.errors import InvalidFileError

EXPERIMENT_YAML = """\
name: 2027-01-02
dataset: cases.jsonl
candidate:
  pipeline: support
  version: 1.10
  openai: &model
    base_url: http://127.0.0.1:8001/v1
    model: my-model
    parameters: {temperature: 0.70, top_p: 1e-1, stop: [no], logprobs: true}
baseline: recorded
metrics:
  - name: helpful
    judge: {prompt: Helpful, labels: [yes, no, 007], openai: {<<: *model, model: my-judge}}
"""


def parse_file(tmp_path, text):
    (tmp_path / "e.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_model(tmp_path / "e.yaml", ExperimentFile)


def test_names_are_read_verbatim_and_parameters_are_typed(tmp_path):
    file = parse_file(tmp_path, EXPERIMENT_YAML)

    assert file.name == "2027-01-02"
    assert file.candidate.version == "1.10"
    assert file.metrics[0].judge.labels == ["yes", "no", "007"]
    assert file.candidate.openai.parameters == {"temperature": 0.7, "top_p": 0.1, "stop": ["no"], "logprobs": True}
    assert file.metrics[0].judge.openai.model == "my-judge"


@pytest.mark.parametrize(
    "content",
    [EXPERIMENT_YAML.encode("utf-8-sig"), EXPERIMENT_YAML.encode("utf-16"), EXPERIMENT_YAML.replace("\n", "\r\n")],
)
def test_a_bom_utf_16_and_crlf_do_not_change_the_result(tmp_path, content):
    assert parse_file(tmp_path, content) == parse_file(tmp_path, EXPERIMENT_YAML)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (
            "    model: my-model",
            "    modle: my-model",
            r"line 8: candidate.openai.modle: unknown field.*Did you mean model\?",
        ),
        ("baseline: recorded", "baseline: recorded\nmode: x", r"line 11: mode: unknown .*file says replay .* mode\)$"),
        ("baseline: recorded", "baseline: recording", "line 10: baseline: should be 'recorded'"),
        ("baseline: recorded", "baseline: recorded\nname: again", "line 11: the key 'name' is repeated"),
        ("  version", "\tversion", "line 5: not valid YAML.*Line 5 is indented with a tab"),
        ("name: 2027", "name:\xa02027", "Line 1 has a no-break space"),
        ("  version", "\xa0\xa0version", "Line 5 has a no-break space"),
        ("name: 2027", "```yaml\nname: 2027", "Line 1 is a Markdown fence"),
        (" 2027-01-02", "", "line 1: name: should be a valid string. It has no value"),
        ("http://127", "127", "line 7: candidate.openai.base_url: should be an address that starts with http"),
        ("http://127", "http://me:hunter2@127", "should hold no user or password"),
        ("    model:", "    api_key_env: sk-hunter2\n    model:", "not the key itself"),
        ("labels: [yes, no, 007], ", "", r"line 13: metrics\[0\].judge: needs either labels or range"),
        ("dataset: cases.jsonl", "dataset: &a [*a]", "refers to itself"),
        ("dataset: cases.jsonl", "dataset: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_an_error_names_its_cause_and_line(tmp_path, old, new, expected_message):
    with pytest.raises(InvalidFileError, match=expected_message) as raised:
        parse_file(tmp_path, EXPERIMENT_YAML.replace(old, new, 1))
    assert "hunter2" not in str(raised.value)


def test_code_contains_only_the_project_files_that_it_imports(tmp_path, monkeypatch):
    files = {
        "evals/metrics.py": "import json, numpy, sibling\ndef f(c, t):\n    from shop import prices",
        "evals/sibling.py": "",
        "evals/unused.py": "",
        "src/shop/__init__.py": "",
        "src/shop/prices.py": "from . import tax",
        "src/shop/tax.py": "",
    }
    for name, source in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    monkeypatch.syspath_prepend(tmp_path / "src")

    code = read_code(tmp_path, "evals/metrics.py", "f")

    assert code.files.keys() == files.keys() - {"evals/unused.py"}
    assert code.roots == ["evals", "src"]


def test_a_syntax_error_is_reported_with_its_line(tmp_path):
    (tmp_path / "m.py").write_text("\ndef f(:")
    with pytest.raises(InvalidFileError, match=r"m\.py, line 2"):
        read_code(tmp_path, "m.py", "f")
