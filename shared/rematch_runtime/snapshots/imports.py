"""Makes imports resolve to a checkout, however the project is installed."""

import importlib.util
import json
import os
import site
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, all_suffixes
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

from .checkout import Checkout
from .files import is_under
from .tracking import PipelineTracker


class CheckoutFinder:
    """Redirects the modules that other finders locate in the working tree, as those of an editable install do."""

    def __init__(self, checkout: Checkout, tracker: PipelineTracker, entry_package: str) -> None:
        self._checkout, self._tracker, self._entry_package = checkout, tracker, entry_package

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if not (spec and spec.has_location and spec.origin):
            self._record_missing_module(name, sys.path if path is None else path, is_missing=spec is None)
            return spec
        origin = os.path.normpath(spec.origin)
        real_path = None if self._checkout.contains_path(origin) else os.path.realpath(origin)
        if real_path and self._tracker.is_project_file(real_path):
            origin = self._checkout.map_path(self._checkout.get_source_path(real_path))
            if not Path(origin).exists():
                self._record_missing_module(name, [str(Path(origin).parent), str(Path(origin).parent.parent)])
                raise ModuleNotFoundError(f"No module named {name!r} in this version's files", name=name)
            spec = importlib.util.spec_from_file_location(name, origin)
        if self._checkout.contains_path(origin):
            self._tracker.dispatch(self._tracker.on_read, origin)  # The loader may read cached bytecode instead.
        elif name.partition(".")[0] == self._entry_package:
            self._tracker.dispatch(self._tracker.record_installed_module, origin)
        return spec

    def _record_missing_module(self, name: str, directories: Sequence[str], *, is_missing: bool = True) -> None:
        """Report the paths that could have provided module `name`, since the importer may catch the `ImportError`."""
        stem = name.rpartition(".")[2]
        if not self._checkout.manifest.commit or stem == "_version":  # Build tools generate `_version.py`.
            return
        for directory in directories:
            if self._checkout.contains_path(str(directory)):
                for suffix in (*all_suffixes(), "/__init__.py"):
                    self._tracker.dispatch_paths(self._tracker.on_stat, f"{directory}/{stem}{suffix}")
                if is_missing:  # A namespace package has the lowest priority.
                    self._tracker.dispatch_paths(self._tracker.on_stat, f"{directory}/{stem}")


def redirect_imports(checkout: Checkout, tracker: PipelineTracker, entry_package: str) -> None:
    """Call this while the working directory is still the caller's."""
    manifest = checkout.manifest
    entries = [os.path.realpath(entry) for entry in sys.path]
    project_entries = [entry for entry in entries if tracker.is_project_file(entry)]
    if manifest.commit:
        project_entries += _list_installed_source_directories(checkout.roots)
    first_entries = [manifest.to_absolute(manifest.import_root)] if manifest.import_root else []
    mapped_entries = [checkout.map_path(entry) for entry in (*first_entries, *project_entries)]
    # Last, for a reference such as `base.agent`, whose first component is the directory of the other checkout.
    last_entries = [str(checkout.get_copy_path(entry)) for entry in project_entries] if manifest.redirect else []
    other_entries = [
        entry for entry, real_path in zip(sys.path, entries, strict=True) if real_path not in project_entries
    ]
    sys.path[:] = dict.fromkeys([*mapped_entries, *other_entries, *last_entries])
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*mapped_entries, os.environ.get("PYTHONPATH")]))
    sys.meta_path.insert(0, CheckoutFinder(checkout, tracker, entry_package))


def _list_installed_source_directories(roots: list[str]) -> Iterator[str]:
    """Yield the import roots of distributions installed from `roots`, whose installed copy is not the commit's."""
    for directory in (*site.getsitepackages(), site.getusersitepackages()):
        for file in Path(directory).glob("*.dist-info/direct_url.json"):
            url = urlsplit(json.loads(file.read_bytes())["url"])
            if url.scheme == "file" and is_under(source := os.path.realpath(unquote(url.path)), roots):
                yield from (f"{source}/src", source)
