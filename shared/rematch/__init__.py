"""Replay recorded conversations against a Candidate and a Baseline, and see what changed. Start at `Experiment`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rematch.api import *  # noqa: F403
else:
    # Every command imports this package, so `rematch.api` is imported lazily.

    def __getattr__(name):
        if name[0].isupper() or name == "__all__":
            api = importlib.import_module("rematch.api")
            if name in dir(api):
                return getattr(api, name)
        raise AttributeError(f"module 'rematch' has no attribute {name!r}")

    def __dir__():
        return __getattr__("__all__")
