"""Functions from a script, serialized so that another process can run them."""

import subprocess
import sys
import textwrap

import pytest

SERIALIZE_SCRIPT = """
import pathlib, rematch.config.functions
try:
    code = rematch.config.functions.serialize_function(metric, "m", pathlib.Path.cwd())
except rematch.RematchError as error:
    raise SystemExit(str(error))
print(code.files[code.file], f"print({code.function}('Two words', None), {sorted(code.files)})", sep="")
"""


def run_script(project_directory, source):
    (project_directory / "script.py").write_text(source)
    return subprocess.run([sys.executable, "script.py"], cwd=project_directory, capture_output=True, text=True)


def test_a_function_is_serialized_with_only_its_dependencies(tmp_path):
    (tmp_path / "words.py").write_text("class Counter:\n    count = staticmethod(len)\ncounter = Counter()")
    source = """
        import functools, re, sys, xml.sax.saxutils
        from math import floor as down
        from words import counter
        print("the script ran", file=sys.stderr)
        WORD, LIMITS, unused = re.compile("[a-z]+", re.I), {"most": (2, float("inf")), "of": {"b", "a"}}, object()

        def doubled(inner):
            @functools.wraps(inner)
            def wrapper(*arguments):
                return [inner(*arguments)] * 2
            return wrapper

        @functools.cache
        def factorial(n):
            return n * factorial(n - 1) if n else 1

        STEPS = [lambda text: text.upper()]

        for offset in (10, 20):
            if offset == 10:
                @doubled
                def metric(conversation: "Unknown", case, offset=offset, *, scale=1.5) -> None:
                    size = counter.count([word for word in WORD.findall(conversation) if LIMITS])
                    escaped = xml.sax.saxutils.escape("<")
                    return down(size * scale) + offset, factorial(3), STEPS[0](escaped), LIMITS["most"]
    """
    generated_source = run_script(tmp_path, textwrap.dedent(source) + SERIALIZE_SCRIPT).stdout
    process = run_script(tmp_path, generated_source)

    assert process.stdout == f"{[(13, 6, '&LT;', (2, float('inf')))] * 2} ['_from_python.py', 'words.py']\n"
    assert process.stderr == ""
    assert (
        run_script(tmp_path, "# An edit elsewhere.\n" + textwrap.dedent(source) + SERIALIZE_SCRIPT).stdout
        == generated_source
    )


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [
        ("import threading\nlock = threading.Lock()\ndef metric(a, b): return lock", "lock holds a lock"),
        ("class Scorer: pass\ndef metric(a, b): return Scorer()", "Scorer is a class"),
        ("metric, other = lambda a, b: 1, lambda a, b: 2", "several lambdas share its line"),
        ("exec('def metric(a, b): return 1')", "has not kept the source of metric"),
        ("import os\nkey = os.environ['MY_KEY'] = 'k' * 20\ndef metric(a, b): return key", "the value of MY_KEY"),
    ],
)
def test_an_unserializable_function_raises_an_error_with_a_hint(tmp_path, source, expected_message):
    error_message = run_script(tmp_path, source + SERIALIZE_SCRIPT).stderr

    assert expected_message in error_message
    assert "%%writefile metrics.py" in error_message or '"env": ["MY_KEY"]' in error_message
