"""Tracks the files that a setup or cleanup script writes."""

from .audit import FileListener
from .files import SYSTEM_DIRECTORIES, is_under
from .store import SCRIPT, Manifest, SnapshotStore


class ScriptTracker(FileListener):
    """Logs the files that a setup or cleanup script writes, so that the pipeline sees them."""

    def __init__(self, store: SnapshotStore, manifest: Manifest) -> None:
        super().__init__()
        self._manifest = manifest
        self._output_log = store.open_output_log(manifest.project)
        self._logged_paths = {path for writer, path in self._output_log.read_new_records() if writer == SCRIPT}

    def on_write(self, path: str) -> None:
        if is_under(path, SYSTEM_DIRECTORIES):
            return
        relative_path = self._manifest.to_relative(path)
        if relative_path not in self._logged_paths:
            self._logged_paths.add(relative_path)
            self._output_log.append([SCRIPT, relative_path])

    on_remove = on_write
