"""What the snapshot store keeps, and for how long."""

import gzip
import os
from pathlib import Path

from rematch.snapshots.versions import open_store
from tests.support.repositories import write_agent
from tests.support.snapshots import call_version, resolve_side, write_function


def read_stored_contents():
    return [path.read_bytes() for path in open_store().directory.rglob("*") if path.is_file()]


def test_no_dataset_export_bundle_report_or_unread_file_is_stored(repository):
    texts = {
        "data/other.jsonl": '{"question": "erasable"}',
        "data/export.csv": "erasable",
        "data/cases.json": '[{"question": "erasable"}]',
        "data/report.html": "erasable",
        "data/report.md": "erasable <sub>Rematch · Experiment 1</sub>",
        "notes.txt": "erasable",
    }
    for name, text in texts.items():
        repository.write(name, text)
    bundle = gzip.compress(b"erasable", compresslevel=0)
    Path("data/baseline.bundle").write_bytes(bundle)
    write_function(repository, "return str(len([path.read_bytes() for path in Path('data').iterdir()]))")

    assert call_version(resolve_side(version="v1")) == "6"
    assert not [content for content in read_stored_contents() if b"erasable" in content]


def test_a_changed_file_is_served_if_it_was_read_or_committed_and_otherwise_fails_the_replay(repository):
    write_function(repository, "return Path(question).read_text()")
    repository.write("committed", "old committed")
    repository.commit_all()
    for name in ("read", "unread"):
        repository.write(name, f"old {name}")
    version = resolve_side(version="v1")
    assert call_version(version, "read") == "old read"
    for name in ("committed", "read", "unread"):
        repository.write(name, "new")

    assert [call_version(version, name) for name in ("read", "committed")] == ["old read", "old committed"]
    assert "unread has changed" in call_version(version, "unread")


def test_a_subprocess_is_never_given_a_changed_file_that_has_no_copy(repository):
    write_function(repository, "return subprocess.getoutput('cat suf*')")
    version = resolve_side(version="v1")
    repository.write("suffix.txt", "changed")
    assert "suffix.txt has changed" in call_version(version)


def test_only_the_snapshot_of_a_named_version_outlives_the_retention_period(repository):
    named_version = resolve_side(version="v1")
    assert call_version(named_version) == "yes"
    write_agent(repository, prefix="expired prefix")
    unnamed_version = resolve_side()
    call_version(unnamed_version)
    resolve_side(version="previewed")
    write_agent(repository, prefix="n", suffix="o")
    for path in open_store().directory.rglob("*"):
        os.utime(path, (1, 1))
    resolve_side()

    assert not [content for content in read_stored_contents() if b"expired prefix" in content]
    assert "snapshot is not in" in call_version(unnamed_version)
    assert call_version(named_version) == "yes"
