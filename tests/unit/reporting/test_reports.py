import re
from datetime import datetime
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from rematch_contracts.events import Status
from rematch_contracts.http.views import Change, GateResult, LabelChange, MetricResult, Results, SideResult, SideView
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.gates import combine_verdicts
from rematch_importers.errors import InvalidFileError
from rematch_reporting import reports
from rematch_reporting.escaping import escape_control_characters
from rematch_reporting.reports import html, junit, markdown
from rematch_reporting.reports.content import Example, Report

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
GITHUB_SYNTAX = ["@team", "#12", "GH-3", "https://example.com", "www.example.com", ":tada:", "$x$"]
FRAGMENTS = [
    *GITHUB_SYNTAX,
    *"`|\\*_~<>&[]()!=-+ \n\r\t\x00\x1b\x85\u2028\ud800\uffff😀a",
    *("```", "\n```\n", "~~~", "\n\n", "    ", "1. ", "---", "<!--", "]]>", "&amp;", "&#64;", "![a](b)", "**b**"),
    *("</details>", "</code>", "<script>", "</style>", "</title>", '"><img src=x>', "{{ 1 }}"),
]
texts = st.lists(st.sampled_from(FRAGMENTS) | st.text(min_size=1, max_size=3), min_size=1, max_size=25).map("".join)


def build_report(text, size=1, outcomes=("fail",), status=Status.FINISHED):
    """Return a Report with `text` in every user-supplied field."""
    counts = {name: 1 for name, field in SideView.model_fields.items() if field.annotation is int}
    text_fields = dict.fromkeys(("pipeline", "version", "description", "error", "waiting_for"), text)
    side = SideView.model_construct(status=status, judge_cost=None, guide_cost=None, **counts, **text_fields)
    labels = [f"{text}{number}" for number in range(min(size, 20))]
    side_result = SideResult(
        labels=dict.fromkeys(map(escape_control_characters, labels), 1), first_error=escape_control_characters(text)
    )
    side_result.shares = dict.fromkeys(side_result.labels, 0.5)
    label_changes = [
        LabelChange.model_construct(label=label, count=1, percent=None, share_points=1) for label in labels
    ]
    fields = {
        "key": "value",
        "name": text,
        "type": "label",
        "paired": 1,
        "candidate": side_result,
        "baseline": side_result,
    }
    metrics = [
        MetricResult.model_construct(evaluator=label, change=Change(labels=label_changes), **fields) for label in labels
    ]
    gates = [GateResult.model_construct(name=text, reason=text, outcome=outcome) for outcome in outcomes]
    results = Results.model_construct(
        id="e1",
        kind="experiment",
        name=text,
        dataset=text,
        status=status,
        mode=ReplayMode.FIRST_USER_MESSAGE,
        test_cases=1,
        created_at=datetime(2027, 1, 1),
        stopped=None,
        candidate=side,
        baseline=side,
        verdict=combine_verdicts(list(outcomes)),
        gates=gates * size,
        metrics=metrics * size,
        measured_apart=False,
    )
    lines = [("user", text), (text, text)] * size
    example = Example(text, [text], {text}, [("expected", text)], {"Candidate": lines, "Baseline": lines})
    return Report(results, [example] * min(size, 10), [example] * min(size, 5))


class ParsedHtml(HTMLParser):
    """The tags and text of a page. `markup` and `prose` exclude code spans, which escape GitHub's syntax."""

    def __init__(self, page):
        super().__init__()
        self.markup, self.text, self.prose, self._in_code = [], "", [], False
        self.feed(page)
        self.close()

    def handle_starttag(self, tag, attributes):
        if tag == "code":
            self._in_code = True
        else:
            self.markup.append((tag, attributes))

    def handle_endtag(self, tag):
        if tag == "code":
            self._in_code = False
        else:
            self.markup.append(f"/{tag}")

    def handle_data(self, data):
        self.text += data
        if not self._in_code:
            self.prose.append(data)


@given(texts)
def test_markdown_escapes_markup_and_github_syntax(text):
    actual, plain = (
        ParsedHtml(GITHUB.render(markdown.render_report(build_report(content)))) for content in (text, "plain")
    )

    assert actual.markup == plain.markup
    assert not [prose for prose in actual.prose if any(syntax in prose for syntax in GITHUB_SYNTAX)]


@given(texts)
def test_escaped_markdown_renders_as_the_original_text(text):
    rendered_text = ParsedHtml(GITHUB.render(f"| a |\n|---|\n| {markdown.escape_inline(text)} |")).text

    assert rendered_text.split() == ["a", *escape_control_characters(text).split()]


@pytest.mark.parametrize("fragment", ["word ", "😀", "`", "@|", "<", '"', "\x00", "\n-"])
def test_markdown_fits_a_comment_and_keeps_every_section(fragment):
    text = markdown.render_report(build_report(fragment * 900, size=10, outcomes=("pass", "pass", "fail")))

    assert len(text.encode()) < 65_536
    assert re.findall("^##+ (.*)", text, re.MULTILINE)[1:] == [
        "Gates",
        "Changes",
        "Worst regressions",
        "Largest changes",
    ]
    assert "more did not fit" in text and "❌\xa0fail" in text
    assert text.count("<details>") == text.count("</details>") > 0


@given(texts)
def test_html_escapes_user_text(text):
    page = html.render_report(build_report(text))

    assert ParsedHtml(page.encode().decode()).markup == ParsedHtml(html.render_report(build_report("plain"))).markup
    assert escape_control_characters(text) in ParsedHtml(page).text


@given(texts)
def test_junit_is_valid_xml_and_keeps_the_text(text):
    case = ElementTree.fromstring(junit.render_report(build_report(text)).encode()).find("*/testcase")

    assert case.get("name") == case.find("failure").get("message") == escape_control_characters(text)


@pytest.mark.parametrize(
    ("status", "outcomes", "expected_tags"),
    [
        (Status.FINISHED, ("pass", "fail", "inconclusive"), ["system-out", "failure", "error"]),
        (Status.FINISHED, (), ["system-out"]),
        (Status.FAILED, (), ["error"]),
        (Status.FAILED, ("inconclusive",), ["error", "error"]),
        (Status.SCORING, (), ["error"]),
    ],
)
def test_junit_maps_outcomes_to_failures_and_errors(status, outcomes, expected_tags):
    root = ElementTree.fromstring(junit.render_report(build_report("a", outcomes=outcomes, status=status)))

    assert [element.tag for element in root.findall("*/testcase/*")] == expected_tags
    assert int(root[0].get("tests")) == len(expected_tags)
    assert int(root[0].get("failures")) == expected_tags.count("failure")
    assert int(root[0].get("errors")) == expected_tags.count("error")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("out.pdf", "should end in .md"),
        ("directory.md", "is a directory"),
        ("file/out.md", "not a directory"),
    ],
)
def test_unwritable_report_path_is_rejected(tmp_path, name, cause):
    (tmp_path / "directory.md").mkdir()
    (tmp_path / "file").touch()

    with pytest.raises(InvalidFileError, match=cause):
        reports.check_report_path(tmp_path / name)
