"""Rendering of the `http` provider's body template."""

from hypothesis import given
from hypothesis import strategies as st

from rematch_contracts.models import templates


@given(st.text() | st.just("{{session_id}}"))
def test_a_variable_value_is_not_interpreted_as_a_template(text):
    rendered = templates.render_template(
        {"a": ["{{query}}", "<{{ query }}>"], "n": "{{inputs.n}}"}, {"query": text, "inputs": {"n": 1}}
    )

    assert rendered == {"a": [text, f"<{text}>"], "n": 1}
