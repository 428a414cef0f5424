"""Mock models that record their calls, and the rules for which calls may be repeated."""

import asyncio
import json
import math
import re
import time
from collections import Counter
from typing import NamedTuple

import zstandard

_SERIAL = re.compile(rb"call-(\d+)")
_REPLY_PREFIX = re.compile(r"(\w+) on case (\d+)")
_SELECT_STORED_CONTENT = """
select body from store.content where workspace = $1
union all select checkpoint from replay.jobs where workspace = $1 and checkpoint is not null
"""


class Call(NamedTuple):
    """Identifies a model call. A run without faults makes each call exactly once."""

    service: str
    version: str
    case: int
    step: int
    """The turn index or, for the judge, the number of earlier rescores."""


class CallRecorder:
    """Each reply contains its call's serial number, so the database shows exactly which replies are committed."""

    def __init__(self, models):
        self._models = models
        self.received = []
        self.response_limit = math.inf
        """The reply to a call whose serial number exceeds this limit is delayed until the limit is raised."""
        self.rescore_count = 0
        self.first_repeat_at = 0
        self.in_flight_serials = set()

    def _add_model(self, build_reply):
        return self._models.add(build_reply, "gpt-4o-mini")

    async def _record_call(self, *call):
        if call in self.received:
            self.first_repeat_at = self.first_repeat_at or time.monotonic()
        self.received.append(Call(*call))
        serial = len(self.received)
        await asyncio.sleep(0.03)
        while serial > self.response_limit:
            await asyncio.sleep(0.02)
        return f"call-{serial}"

    def build_side(self, version, wrong_every):
        async def build_reply(call):
            case, turn = int(call.body["messages"][0]["content"]), len(call.body["messages"]) // 2
            if turn == 0:
                text = "Shall I?"
            elif case % wrong_every:
                text = "Done, right."
            else:
                text = "Done, wrong."
            return f"{version} on case {case}: {text} {await self._record_call('replay', version, case, turn)}"

        return self._add_model(build_reply).build_side(version, concurrency=12)

    def build_guide_endpoint(self):
        async def build_reply(call):
            (version, case), *later_replies = _REPLY_PREFIX.findall(call.question)
            serial = await self._record_call("guide", version, int(case), len(later_replies))
            return json.dumps({"decision": "END" if later_replies else "APPROVE", "message": serial, "reason": serial})

        return self._add_model(build_reply).build_endpoint(concurrency=12)

    def build_judge_endpoint(self):
        async def build_reply(call):
            version, case = _REPLY_PREFIX.search(call.question).groups()
            serial = await self._record_call("scoring", version, int(case), self.rescore_count)
            return json.dumps({"rationale": serial, "score": 1 + (int(case) + ord(version[0])) % 5})

        return self._add_model(build_reply).build_endpoint(concurrency=4)

    def count_calls(self, service):
        return sum(call.service == service for call in self.received)

    def record_in_flight(self, service, execute_sql, workspace):
        """Record the calls of `service` that the mock has received and whose replies are not committed."""
        received_serials = {serial for serial, call in enumerate(self.received[:], 1) if call.service == service}
        stored_content = b" ".join(
            zstandard.decompress(row[0]) for row in execute_sql(_SELECT_STORED_CONTENT, workspace)
        )
        self.in_flight_serials |= received_serials - set(map(int, _SERIAL.findall(stored_content)))

    def get_repeated_calls(self):
        return Counter(self.received) - Counter(set(self.received))

    def get_unexpected_repeats(self):
        """Return the repeats that no fault explains. A call in flight at a fault permits only its own repeat."""
        allowed_repeats = Counter(self.received[serial - 1] for serial in self.in_flight_serials)
        return self.get_repeated_calls() - allowed_repeats
