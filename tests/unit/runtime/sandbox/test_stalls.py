"""The stall meter, on simulated clocks, and the stall that a call reports."""

import threading
from types import SimpleNamespace

import pytest

from rematch_providers.http_request import HttpRequest, create_http_session, send_request
from rematch_runtime.sandbox import rematch_stalls, serve
from rematch_runtime.sandbox.address_policy import AddressPolicy


@pytest.mark.parametrize(
    ("elapsed_seconds", "cpu_seconds", "expected_stall_seconds"),
    [
        pytest.param(0.01, 0.002, 0, id="on time"),
        pytest.param(0.2, 0.03, 0.17, id="starved"),
        pytest.param(0.2, 0.2, 0, id="holding the GIL"),
        pytest.param(0.2, 0, 0, id="idle"),
    ],
)
def test_a_stall_is_lateness_that_cpu_time_does_not_explain(
    monkeypatch, elapsed_seconds, cpu_seconds, expected_stall_seconds
):
    sleeps = []
    simulated_time = SimpleNamespace(
        sleep=sleeps.append,
        perf_counter=lambda: len(sleeps) * elapsed_seconds,
        process_time=lambda: len(sleeps) * cpu_seconds,
        thread_time=lambda: 0,
    )
    meter = rematch_stalls.StallMeter()
    monkeypatch.setattr(rematch_stalls, "time", simulated_time)
    meter._probe_once()
    assert meter.read_seconds() == pytest.approx(expected_stall_seconds)


@pytest.mark.parametrize(("stall_seconds", "expected_share"), [(0, 0), (1000, 1)])
async def test_a_function_server_reports_its_stall_up_to_the_duration(monkeypatch, stall_seconds, expected_share):
    calls = []
    monkeypatch.setattr(serve.rematch_stalls.stall_meter, "read_seconds", lambda: len(calls) * stall_seconds)
    policy = AddressPolicy()
    with serve.FunctionServer(("127.0.0.1", 0), lambda query: calls.append(query), "api-key") as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        request = HttpRequest(url, b'{"query": "q"}', {"Authorization": "Bearer api-key"})
        async with create_http_session(policy) as http_session:
            response = await send_request(http_session, policy, request, timeout=60)

    assert response.seconds > 0
    assert response.stall_seconds == expected_share * response.seconds
