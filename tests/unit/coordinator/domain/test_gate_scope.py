"""A gate cannot pass on fewer turns than it appears to cover."""

import asyncio
from types import SimpleNamespace

import pytest

from rematch_contracts.models.catalogue import Dataset, Evaluator
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.experiments import Plan
from rematch_contracts.models.gates import Gate
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.plan_validation import check_gates
from rematch_coordinator.handlers.start_commands import _find_multi_turn_tags
from rematch_reporting.completeness import format_planned_turns


def build_plan(gate, mode=ReplayMode.FIRST_USER_MESSAGE, **fields):
    dataset = Dataset(name="d", version="d", chunks=[], test_cases=5)
    return Plan(name="n", dataset=dataset, mode=mode, gates=[gate], **fields)


def find_multi_turn_tags(plan):
    async def iter_manifests(dataset):
        yield [SimpleNamespace(tags=["long", "half"], turns=3), SimpleNamespace(tags=["long"], turns=2)]
        yield [SimpleNamespace(tags=tags, turns=1) for tags in (["long"], ["half"], [])]

    uow = SimpleNamespace(content=SimpleNamespace(iter_manifests=iter_manifests))
    return asyncio.run(_find_multi_turn_tags(uow, plan))


@pytest.mark.parametrize(("tag", "expected"), [("long", True), ("half", False), (None, False)])
def test_a_mode_is_required_if_most_test_cases_of_a_gated_tag_have_multiple_turns(tag, expected):
    gate = Gate(metric="m", tag=tag, max_drop=0.1)
    plan = build_plan(gate, mode_is_default=True, recorded_turns=8, multi_turn_cases=2)
    plan.multi_turn_tags = find_multi_turn_tags(plan)

    assert plan.requires_explicit_mode is expected
    assert ("most recordings with the tag 'long'" in format_planned_turns(plan)) is expected


def test_an_unknown_gated_tag_is_rejected():
    with pytest.raises(CommandRejectedError, match="the tag 'other', which no test case has"):
        find_multi_turn_tags(build_plan(Gate(metric="m", tag="other", max_drop=0.1)))


def test_a_label_gate_on_a_per_turn_evaluator_is_rejected_if_multiple_turns_are_replayed():
    evaluators = [Evaluator(name="safety", version="v", kind="code", definition="d", lane="l", per="turn")]
    label_gate = Gate(metric="safety", label="unsafe", max_rise=0.1)

    with pytest.raises(CommandRejectedError, match="most frequent label"):
        check_gates(build_plan(label_gate, ReplayMode.ALL_USER_MESSAGES, evaluators=evaluators))
    check_gates(build_plan(label_gate, evaluators=evaluators))
    check_gates(build_plan(Gate(metric="safety", max_rise=0.1), ReplayMode.ALL_USER_MESSAGES, evaluators=evaluators))
