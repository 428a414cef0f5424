"""The models and Experiments of a release backup, shared by the recorder and the upgrade test."""

import json
from pathlib import Path

from aiohttp import web

from tests.support.models import ONE_CENT_PER_CALL, MockModel, ModelServer, build_error_response
from tests.support.project import CORRECT_METRIC, build_case

RELEASES_DIRECTORY = Path(__file__).with_name("releases")
WORKSPACE = "shop"
SECRET_NAME = "SHOP_MODEL_KEY"
SECRET_VALUE = "upgrade-test-secret-value"
MODEL_URL = "http://models.test/v1"
"""Stored versions cannot name a free port, so the services reach this URL through `HTTP_PROXY`."""


class ProxyModelServer(ModelServer):
    """Serves every model at `MODEL_URL`, as the services' HTTP proxy."""

    def __init__(self):
        super().__init__()
        self.model = self.add(self._build_reply)
        self.proxy_settings = {"HTTP_PROXY": self.model.url.rsplit("/", 2)[0], "NO_PROXY": "", "no_proxy": ""}
        self.proxy_settings["http_proxy"] = self.proxy_settings["HTTP_PROXY"]
        self.blocked_model = self.add(self._build_reply)
        self.is_blocking = lambda body: False

    async def _serve(self, request: web.Request):
        model: MockModel = self.blocked_model if self.is_blocking(await request.json()) else self.model
        return await model.serve(request)

    @staticmethod
    def _build_reply(call):
        if call.headers.get("Authorization") != f"Bearer {SECRET_VALUE}":
            return build_error_response(401)
        match call.body["model"]:
            case "judge":
                return json.dumps({"rationale": "The answer is polite.", "label": "pass"})
            case "broken":
                return "no"
            case "old":
                return "no" if call.question in ("0", "1") else "yes"
            case _:
                return build_error_response(400, "Bad question.") if call.question == "5" else "yes"


def build_endpoint(model, **settings):
    return {
        "openai": {"base_url": MODEL_URL, "model": model, "api_key_env": SECRET_NAME, **ONE_CENT_PER_CALL, **settings}
    }


def build_side(model, **settings):
    return {"pipeline": "support", "version": model, **build_endpoint(model, **settings)}


def build_test_cases(case_count):
    """Return two-turn recordings whose second request names the test case."""
    return [
        build_case(index, "yes", f"confirm {index}", "yes", tags=[] if index % 2 else ["even"])
        for index in range(case_count)
    ]


METRICS = [
    CORRECT_METRIC,
    {"use": "exact_match"},
    {"name": "polite", "judge": {"prompt": "Is it polite?", "labels": ["pass", "fail"], **build_endpoint("judge")}},
]
FINISHED_CASE_COUNT = 8
FINISHED_EXPERIMENT = {
    "candidate": build_side("new"),
    "baseline": build_side("old"),
    "name": "finished",
    "metrics": METRICS,
    "replay": "FIRST_USER_MESSAGE",
}
