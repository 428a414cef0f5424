import html
import json
import random
import string
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rematch_providers.secret_redaction import redact_response_body
from rematch_runtime.sandbox.rematch_redaction import Redactor, find_provider_key

CREDENTIAL = "q7Zp-41xk/T9+b2"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, CREDENTIAL) for name in ("GEMINI_API_KEY", "HF_TOKEN", "PGPASSWORD", "MYSQL_PWD", "client_secret")),
        *((name, CREDENTIAL) for name in ("AWS_SECRET_ACCESS_KEY", "OPENAI_KEY2", "AZURE_PAT", "SMTP_PASS")),
        ("DATABASE_URL", f"postgresql://shop:{quote(CREDENTIAL, safe='')}@db/shop"),
        ("AUTHORIZATION", f"Bearer {CREDENTIAL}"),
        ("SIGNING_KEY", f"-----BEGIN KEY-----\n{CREDENTIAL}\n-----END KEY-----\n"),
    ],
)
def test_a_credential_is_redacted_from_errors_and_outputs(name, value):
    redactor = Redactor({name: value})

    assert redactor.redact_error(f"bad: {CREDENTIAL}!") == "bad: [secret]!"
    assert redactor.redact_output(f"bad: {CREDENTIAL}!") == "bad: [secret]!"


def test_a_password_made_of_words_is_redacted_from_outputs():
    assert Redactor({"DB_PASSWORD": "correct-horse"}).redact_output("Use correct-horse.") == "Use [secret]."


def test_a_provider_key_is_recognized_under_any_name():
    api_key = "sk-proj-0123456789abcdefgh"

    assert Redactor({"LLM": api_key}).redact_output(api_key) == "[secret]"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "4096"),
        ("PARTITION_KEY", "customer_id"),
        ("EOS_TOKEN", "<|endoftext|>"),
        ("GIT_AUTHOR_NAME", "Ada Lovelace"),
        ("KEYBOARD_LAYOUT", "en-US-intl"),
        ("AUTH_URL", "https://login.example"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("PWD", "/srv/shop/app"),
        ("MODEL", "gpt-4o-mini"),
    ],
)
def test_a_setting_is_not_redacted(name, value):
    assert Redactor({name: value}).redact_error(f"It is {value}.") == f"It is {value}."


@pytest.mark.parametrize(
    ("name", "value"),
    [("DB_PASSWORD", "postgres"), ("API_KEY", "ollama"), ("DB_PASSWORD", "12345678"), ("INTENT_KEY", "order_status")],
)
def test_a_placeholder_is_redacted_from_errors_but_does_not_change_a_scored_answer(name, value):
    redactor = Redactor({name: value})

    assert redactor.redact_error(f"Use {value}.") == "Use [secret]."
    assert redactor.redact_output(f"Use {value}.") == f"Use {value}."


def test_a_credential_that_contains_another_is_redacted_whole():
    redactor = Redactor({"A_KEY": CREDENTIAL, "B_KEY": f"{CREDENTIAL}-suffix"})

    assert redactor.redact_output(f"{CREDENTIAL}-suffix") == "[secret]"


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("abXY09-_/+=\"'&%é ", max_size=12))
def test_escaped_credentials_are_redacted_and_json_stays_valid(middle):
    credential = f"k3y-{middle}-t41l"
    redactor = Redactor({"API_KEY": credential})

    assert json.loads(redactor.redact_output(json.dumps({"answer": f"<{credential}>"}))) == {"answer": "<[secret]>"}
    assert json.loads(json.loads(redactor.redact_output(json.dumps(json.dumps(credential))))) == "[secret]"
    assert redactor.redact_output(quote(credential, safe="")) == "[secret]"
    assert redactor.redact_error(repr(credential))[1:-1] == "[secret]"
    assert redactor.redact_output(html.escape(credential)) == "[secret]"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PASSWORD_RESET_URL", "https://shop.example/reset-password"),
        ("AUTH_URL", "https://shop.example/login"),
        ("KEY_ACCOUNT_EMAIL", "sales@shop.example"),
        ("PASS_LABEL", "meets_criteria"),
        ("TOKEN_MODEL", "gpt-4o-mini"),
        ("ISSUE_KEY", "SHOP-1234"),
        ("PRICE_PER_TOKEN", "0.000125"),
    ],
)
def test_a_setting_with_a_credential_word_in_its_name_does_not_change_a_scored_answer(name, value):
    assert Redactor({name: value}).redact_output(f"Use {value}.") == f"Use {value}."


@pytest.mark.parametrize(
    ("name", "value", "credential"),
    [
        ("DB_PASSWORD_PROD", "correct-horse", "correct-horse"),
        ("SECRET_KEY", "correct-horse", "correct-horse"),
        ("SECRET_KEY_BASE", CREDENTIAL, CREDENTIAL),
        ("DATABASE_URL", "postgresql://shop:correct-horse@db/shop", "correct-horse"),
        ("SLACK_WEBHOOK_URL", "https://hooks.example/T01/x9Kq27Lm", "https://hooks.example/T01/x9Kq27Lm"),
    ],
)
def test_a_credential_under_a_qualified_name_is_redacted_from_outputs(name, value, credential):
    assert Redactor({name: value}).redact_output(credential) == "[secret]"


@pytest.mark.parametrize("api_key", ["AIza" + "Sy1-x" * 7, "sk-proj-a_" + "Ab3d" * 6 + "-x", "hf_" + "aB" * 17])
@pytest.mark.parametrize("template", ["403 for /v1?key={}&alt=sse", "Bearer%20{}", "first line\\n{}"])
def test_a_provider_key_that_is_in_no_variable_is_redacted_from_errors(api_key, template):
    assert Redactor().redact_error(template.format(api_key)) == template.format("[secret]")


@pytest.mark.parametrize("text", ["task-0123456789abcdef0123456789", "hf_hub_download_with_retries", "sk-learn"])
def test_an_identifier_that_resembles_a_provider_key_stays_in_errors(text):
    assert Redactor().redact_error(text) == text
    assert find_provider_key(text) is None


@pytest.mark.parametrize("alphabet", ["0123456789abcdef", string.ascii_letters + string.digits + "-_"])
@pytest.mark.parametrize("length", [16, 20, 32])
def test_a_random_api_key_is_redacted_from_an_answer(alphabet, length):
    generator = random.Random(length)
    for api_key in ("".join(generator.choices(alphabet, k=length)) for _ in range(200)):
        assert redact_response_body(api_key.encode(), api_key) == b"[secret]"


@pytest.mark.parametrize("api_key", ["correct-horse-battery-staple", "kwod-ptxa-uzmi-yebq", "aXbQzRtK", "73920481"])
def test_a_passphrase_or_a_short_random_key_is_redacted_from_an_answer(api_key):
    assert redact_response_body(api_key.encode(), api_key) == b"[secret]"


@pytest.mark.parametrize(
    "api_key",
    [
        *("lm-studio", "not-needed", "sk-no-key-required", "YOUR_API_KEY_HERE", "test-key", "ollama", "llama.cpp"),
        *("token-abc123", "text-generation-webui", "this-is-not-a-real-key", "whatever", "Open Sesame", "sk-123456"),
    ],
)
def test_a_placeholder_api_key_does_not_change_an_answer(api_key):
    body = f"Set the key to {api_key}.".encode()

    assert Redactor({"OPENAI_API_KEY": api_key}).redact_body(body) == body
    assert redact_response_body(body, api_key) == body


@pytest.mark.parametrize("prefix", ["", ": comment\ndata: "])
def test_json_stays_valid_when_a_numeric_key_is_redacted(prefix):
    api_key = "123456789012"
    document = {"id": int(api_key), "ratio": 0.1234567890125, "text": f"é {api_key}", "nested": f"[{api_key}]"}
    body = (prefix + json.dumps(document)).encode()
    expected = {"id": "[secret]", "ratio": 0.1234567890125, "text": "é [secret]", "nested": '["[secret]"]'}

    assert json.loads(Redactor({"API_KEY": api_key}).redact_body(body)[len(prefix) :]) == expected
    assert json.loads(redact_response_body(body, api_key)[len(prefix) :]) == expected
