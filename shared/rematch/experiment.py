"""An Experiment, described in Python or read from an experiment file."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic_core import to_json

from rematch.client import Client
from rematch.config import functions
from rematch.config.experiment_file import ExperimentFile, Metric, Side, read_file, set_git_refs
from rematch.errors import RematchError, convert_input_errors
from rematch.submission import ExperimentSubmitter
from rematch_contracts.events import CommandResult
from rematch_contracts.models.conversations import ReplayMode, TestCase
from rematch_contracts.models.experiments import Plan
from rematch_contracts.models.gates import Gate
from rematch_contracts.models.imports import ImportOptions
from rematch_importers.dataset_reader import DatasetReader

if TYPE_CHECKING:
    from rematch.result import Result
    from rematch.run import Run

Fields = Mapping[str, Any]
"""A mapping with the same keys as in an experiment file."""


class Experiment:
    """Takes the fields of an experiment file. Nothing is sent before `preview`, `start` or `run`."""

    _path: Path | None = None
    _case_lines: list[bytes] | None = None
    """The test cases as JSON Lines, if `dataset` was an iterable."""

    def __init__(
        self,
        name: str,
        *,
        dataset: str | os.PathLike[str] | Iterable[TestCase | Fields],
        candidate: Side | Fields,
        baseline: Side | Fields | Literal["recorded"],
        metrics: str | Sequence[Callable[..., Any] | Metric | Fields],
        gates: Sequence[Gate | Fields] = (),
        stop_early: bool = False,
        cluster_by: str | None = None,
        max_cost: float | None = None,
        repetitions: int = 1,
        replay: ReplayMode | str | None = None,
        sequential: bool = False,
        allow_identical: bool = False,
        reading: ImportOptions | Fields | None = None,
        workspace: str | None = None,
    ) -> None:
        if not isinstance(dataset, str | os.PathLike):
            self._case_lines = [_serialize_case(index, case) for index, case in enumerate(dataset)]
            dataset = f"{name!s:.180} (test cases)"
        fields = {
            "name": name,
            "dataset": os.fspath(dataset),
            "candidate": _replace_functions(candidate),
            "baseline": _replace_functions(baseline),
            "metrics": [_normalize_metric(metric) for metric in metrics]
            if isinstance(metrics, list | tuple)
            else metrics,
            "gates": gates,
            "stop_early": stop_early,
            "cluster_by": cluster_by,
            "max_cost": max_cost,
            "repetitions": repetitions,
            "sequential": sequential,
            "allow_identical": allow_identical,
            "import": reading,
        }
        if replay is not None:
            fields["replay"] = replay
        with convert_input_errors():
            self._file, self._workspace = ExperimentFile.model_validate(fields), workspace

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        max_cost: float | None = None,
        workspace: str | None = None,
        base: str | None = None,
        head: str | None = None,
    ) -> Self:
        """`base` and `head` are git refs to run a Python Baseline and Candidate from."""
        experiment = cls.__new__(cls)
        experiment._path, experiment._workspace = Path(path), workspace
        with convert_input_errors():
            experiment._file = read_file(experiment._path, ExperimentFile, max_cost)
            set_git_refs(experiment._file, base, head)
        return experiment

    def preview(self, *, fresh: bool = False) -> Plan:
        """Return the plan: what would be reused, replayed and evaluated. No model is called."""
        plan = self._submit(fresh=fresh, preview=True)[1].plan
        assert plan
        return plan

    def start(self, *, fresh: bool = False) -> "Run":
        """Start the Experiment without waiting for it, or re-attach to an identical one that is unfinished."""
        client, command_result = self._submit(fresh=fresh, preview=False)
        from rematch.run import Run  # Its slow imports overlap with the running Experiment.

        assert command_result.experiment
        return Run(client, command_result.experiment, command_result.plan)

    def run(self, *, fresh: bool = False, quiet: bool = False) -> "Result":
        """Block until the end. A failed gate or a Failed Experiment is a result, and raises nothing."""
        run = self.start(fresh=fresh)
        run.wait(quiet=quiet)
        return run.result()

    async def arun(self, *, fresh: bool = False, quiet: bool = False) -> "Result":
        """Like `run`, without blocking the event loop. Cancelling the task does not cancel the Experiment."""
        import asyncio

        run = await asyncio.to_thread(self.start, fresh=fresh)
        updates = run.watch(quiet=quiet)
        while await asyncio.to_thread(next, updates, None):
            pass
        return await asyncio.to_thread(run.result)

    def _submit(self, *, fresh: bool, preview: bool) -> tuple[Client, CommandResult]:
        project = self._path.parent if self._path else Path.cwd()
        reader_context = (
            nullcontext() if self._case_lines is None else _open_case_reader(self._case_lines, self._file.reading)
        )
        with convert_input_errors(), reader_context as cases:
            submitter = ExperimentSubmitter(self._file, project, self._path, cases)
            client = Client.connect(self._workspace)
            return client, submitter.start(client, fresh=fresh, preview=preview)


@contextmanager
def _open_case_reader(lines: list[bytes], options: ImportOptions | None) -> Iterator[DatasetReader]:
    """Read `lines` from a temporary file, so that they are parsed exactly like a Dataset file."""
    if options and options.encoding:
        raise RematchError("encoding is for a Dataset file, and dataset is a list of test cases.")
    with NamedTemporaryFile() as file:
        file.writelines(lines)
        file.flush()
        yield DatasetReader(Path(file.name), options, "dataset")


def _serialize_case(index: int, case: TestCase | Fields) -> bytes:
    if isinstance(case, TestCase):
        case = case.model_dump(exclude_defaults=True)
    if not isinstance(case, Mapping):
        raise RematchError(f'dataset[{index}]: should be a dict. For a DataFrame, pass frame.to_dict("records").')
    fields = dict(case)
    if "question" in fields and "messages" not in fields:
        fields["messages"] = [{"role": "user", "content": fields.pop("question")}]
    try:
        return to_json(fields, inf_nan_mode="null") + b"\n"  # NaN is how pandas writes an empty cell.
    except ValueError as error:
        raise RematchError(f"dataset[{index}]: should hold only JSON values. {error}") from None


def _normalize_metric(metric: Any) -> Any:
    if not callable(metric):
        return _replace_functions(metric)
    name = getattr(metric, "__name__", "")
    if not name.isidentifier():
        raise RematchError('A metric without a name of its own needs one: {"name": "short", "code": lambda ...}.')
    return Metric(name=name, code=metric)


def _replace_functions(config: Any) -> Any:
    """Return a side's or a judge's `config` with each callable under `python` replaced by its `module:function`."""
    if not isinstance(config, Mapping):
        return config
    fields = dict(config)
    for name in fields.keys() & {"judge", "python", "function"}:
        value = fields[name]
        fields[name] = functions.get_function_reference(value) if callable(value) else _replace_functions(value)
    return fields
