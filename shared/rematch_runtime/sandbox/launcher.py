"""Runs `serve.py` or `script.py` for a version with a snapshot. It runs in the user's interpreter.

`launcher.py STORE MANIFEST ACCESS_LOG CHECKOUT_DIRECTORY PROGRAM [ARGUMENT...]`
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from types import ModuleType
from typing import Any

if not __package__:  # Run as a program, also by `multiprocessing`.
    # The user's interpreter may have no `rematch_runtime`, another version of it, or modules with these modules' names.
    sys.modules["_rematch_runtime"] = ModuleType("_rematch_runtime")
    sys.modules["_rematch_runtime"].__path__ = [str(Path(__file__).parents[1])]
    __package__ = "_rematch_runtime.sandbox"

from ..snapshots.checkout import Checkout
from ..snapshots.imports import redirect_imports
from ..snapshots.script_tracking import ScriptTracker
from ..snapshots.store import SnapshotStore
from ..snapshots.tracking import PipelineTracker


def load_function(
    store: SnapshotStore, manifest_id: str, access_log_id: str, directory: str, reference: str
) -> Callable[..., Any]:
    from . import serve

    if not store.get_object_path(manifest_id).exists():
        raise FileNotFoundError(
            f"the version's snapshot is not in {store.directory}. Its conversations can be reused, but to replay"
            " others, run the code with `git:` or under a new version name"
        )
    manifest = store.load_manifest(manifest_id)
    started_at_ns = store.get_object_path(manifest_id).stat().st_mtime_ns
    checkout = Checkout(manifest, directory)
    os.environ["REMATCH_CHECKOUT"] = checkout.directory
    checkout.create(store)
    tracker = PipelineTracker(store, checkout, store.open_access_log(access_log_id), started_at_ns)
    module_name, _, function_name = reference.partition(":")
    if module_name.endswith(".py"):
        file = checkout.get_copy_path(manifest.to_absolute(module_name))
        module_name, reference = file.stem, f"{file}:{function_name}"
    working_directory = manifest.to_absolute(manifest.working_directory)
    sys.path[:2] = [manifest.project, working_directory]  # `serve.main` put those of the latest caller there.
    redirect_imports(checkout, tracker, module_name.partition(".")[0])
    os.environ["PWD"] = checkout.map_path(working_directory)
    os.chdir(os.environ["PWD"])
    tracker.install()
    function = serve.load_function(reference)
    module_file = os.path.realpath(sys.modules[module_name].__file__ or "")
    if manifest.commit and not checkout.contains_path(module_file):
        raise ImportError(f"commit {manifest.commit[:12]} has no module {module_name!r}; {module_file} is outside it")
    tracker.finish_import()
    return _wrap_function(function, tracker)


def _wrap_function(function: Callable[..., Any], tracker: PipelineTracker) -> Callable[..., Any]:
    from . import serve

    finish_call = serve.exclude_from_clock(tracker.finish_call)  # It may scan the checkout, or run git.

    async def await_output(coroutine: Coroutine[Any, Any, Any]) -> Any:
        try:
            return await coroutine
        finally:
            finish_call()

    @functools.wraps(function, updated=())
    def call_function(*arguments: Any, **keywords: Any) -> Any:
        tracker.sync_and_check()
        output = None
        try:
            output = function(*arguments, **keywords)
        finally:
            if not inspect.iscoroutine(output):
                finish_call()
        return await_output(output) if inspect.iscoroutine(output) else output

    return call_function


def main() -> None:
    store_directory, manifest_id, access_log_id, checkout_directory, program = sys.argv[1:6]
    del sys.argv[1:6]
    store = SnapshotStore(Path(store_directory))
    if program == "script.py":
        from . import script

        if store.get_object_path(manifest_id).exists():
            ScriptTracker(store, store.load_manifest(manifest_id)).install()
        script.main()
    else:
        from . import serve

        serve.main(functools.partial(load_function, store, manifest_id, access_log_id, checkout_directory))


if __name__ == "__main__":
    main()
