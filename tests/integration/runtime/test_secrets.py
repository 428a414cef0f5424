import json
from urllib.parse import quote

import pytest
from aiohttp import web

from rematch_contracts.envelope import Topic
from tests.support.models import build_error_response
from tests.support.project import build_case, read_stored_text

SECRET = 'sk-4f9a/77c1+e0"b5d2c8a6'
SECRET_SUFFIX = "b5d2c8a6"
"""The part of `SECRET` that no escaping changes."""


def stream_secret_by_character(call):
    chunks = [{"choices": [{"delta": {"content": character}}]} for character in call.headers["Authorization"]]
    return web.Response(text="".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n")


ECHO_FUNCTIONS = [
    lambda call: call.headers["Authorization"],
    lambda call: json.dumps(call.headers).replace("/", "\\/").replace("+", "\\u002B"),
    lambda call: build_error_response(400, f"Incorrect key: {call.headers['Authorization']}"),
    lambda call: web.Response(text=f"not JSON: {quote(call.headers['Authorization'], safe='')}"),
    lambda call: web.Response(status=307, headers={"Location": f"/in?key={quote(call.headers['Authorization'])}"}),
    stream_secret_by_character,
]


def test_an_echoed_secret_is_in_no_content_message_log_or_page(project, system, models):
    project.write_cases(build_case(index, "no") for index in range(len(ECHO_FUNCTIONS)))
    model = models.add(lambda call: ECHO_FUNCTIONS[int(call.question)](call))
    project.client.save_secret("KEY", model.url, SECRET)

    results = project.compare(model.build_side(api_key_env="KEY", stream=True), "recorded")

    assert {call.headers["Authorization"] for call in model.calls} == {f"Bearer {SECRET}"}
    for index in range(len(ECHO_FUNCTIONS)):
        page = system.http.get(f"/w/{project.workspace}/experiments/{results['id']}/test-cases/q{index}").text
        assert "[secret]" in page, index
        assert SECRET_SUFFIX not in page, index
    assert SECRET_SUFFIX not in read_stored_text(project) + system.read_logs()
    assert not any(system.consume(topic, SECRET_SUFFIX) for topic in Topic)


def test_a_redirect_is_not_followed(project, models):
    redirect_target = models.add()
    redirecting_model = models.add(
        lambda call: web.Response(status=307, headers={"Location": f"{redirect_target.url}/chat/completions"})
    )
    project.client.save_secret("KEY", redirecting_model.url, SECRET)

    results = project.compare(redirecting_model.build_side(api_key_env="KEY"), models.add().build_side())

    assert "answered 307" in results["candidate"]["error"]
    assert redirect_target.calls == []


def test_a_secret_is_not_sent_to_another_address(project, models):
    model = models.add()
    project.client.save_secret("KEY", model.url.replace("127.0.0.1", "localhost"), SECRET)

    results = project.compare(model.build_side(api_key_env="KEY"), models.add().build_side())

    assert "no secret KEY is saved for this endpoint" in results["candidate"]["error"]
    assert model.calls == []


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"headers": {"host": "other.example"}}, "cannot change where"),
        ({"headers": {"X-Forwarded-Host": "other.example"}}, "cannot change where"),
        ({"api_key_header": "Host"}, "cannot change where"),
        ({"url": "https://models.example{{inputs.rest}}"}, "cannot be a template"),
        ({"url": "https://models.example@other.example"}, "no user or password"),
    ],
)
def test_a_pipeline_cannot_send_a_secret_to_another_origin(project, fields, expected_error):
    endpoint = {"url": "https://models.example", "api_key_env": "KEY"} | fields

    response = project.post("pipeline-versions", {"pipeline": "p", "version": "1", "http": endpoint})

    assert expected_error in response.json()["detail"]
