"""The files that a function shares with other versions, subprocesses and the user."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from rematch.errors import Refused
from rematch.snapshots.versions import open_store
from rematch_runtime.snapshots.store import SCRIPT
from tests.support.snapshots import call_version, resolve_side, serve_version, write_function

FILE_CACHE = ("cache = Path({path!r})", "cache.exists() or cache.write_text({answer!r})", "return cache.read_text()")
DATABASE_CACHE = (
    "database = sqlite3.connect({path!r}, isolation_level=None)",
    "database.execute('create table if not exists answers (text)')",
    "database.execute('insert into answers values (?)', [{answer!r}])",
    "return database.execute('select text from answers').fetchone()[0]",
)
SUBPROCESS_CACHE = ("return subprocess.getoutput('test -f %s || echo {answer} > %s; cat %s' % (({path!r},) * 3))",)
FOREIGN_WRITE_ERROR = "was written by another version's function"


def resolve_caching_side(repository, answer, lines=FILE_CACHE, path="cache", **fields):
    write_function(repository, *(line.format(path=path, answer=answer) for line in lines))
    return resolve_side(**fields)


@pytest.mark.parametrize(
    ("lines", "is_external"),
    [(FILE_CACHE, False), (DATABASE_CACHE, True), (SUBPROCESS_CACHE, False), (FILE_CACHE, True)],
)
def test_a_version_is_never_served_from_the_cache_of_another(repository, tmp_path, lines, is_external):
    path = str(tmp_path / "cache") if is_external else "cache"
    assert call_version(resolve_caching_side(repository, "old", lines, path)) == "old"
    assert call_version(resolve_caching_side(repository, "old", lines, path)) == "old"

    candidate = resolve_caching_side(repository, "new", lines, path)
    assert FOREIGN_WRITE_ERROR in call_version(candidate)
    Path(path).unlink()
    assert call_version(candidate) == "new"


def test_a_violation_is_reported_without_a_traceback(repository):
    call_version(resolve_caching_side(repository, "old"))

    error = call_version(resolve_caching_side(repository, "new"))

    assert FOREIGN_WRITE_ERROR in error
    assert "Traceback" not in error
    assert "SnapshotViolationError" not in error


def test_each_version_gets_its_own_copy_of_a_database_that_a_function_creates(repository):
    versions = [resolve_caching_side(repository, answer, DATABASE_CACHE, "state.db") for answer in ("old", "new")]
    with serve_version(versions[0]) as call_baseline, serve_version(versions[1]) as call_candidate:
        assert [call_baseline(), call_candidate(), call_baseline(), call_candidate()] == ["old", "new"] * 2
    assert call_version(resolve_caching_side(repository, "edited", DATABASE_CACHE, "state.db")) == "edited"
    assert len(list(Path().glob("state.version-*.db"))) == 2

    sharing_version = resolve_caching_side(repository, "sharing", DATABASE_CACHE, "state.db", shared_files=["*.db"])
    assert call_version(sharing_version) == "old"


def test_a_version_can_delete_its_copy_of_a_database_in_an_ignored_directory(repository):
    repository.write(".gitignore", "state/")
    repository.write("state/.keep", "")
    call_version(resolve_caching_side(repository, "old", DATABASE_CACHE, "state/a.db"))
    write_function(
        repository,
        "Path('state/a.db').unlink(missing_ok=True)",
        "sqlite3.connect('state/a.db', isolation_level=None).execute('create table answers (text)')",
        "return 'new'",
    )
    with serve_version(resolve_side()) as call_function:
        assert [call_function(), call_function()] == ["new", "new"]
    assert call_version(resolve_caching_side(repository, "old", DATABASE_CACHE, "state/a.db")) == "old"


def test_a_database_that_a_script_starts_to_write_replaces_the_copy_of_a_version(repository):
    call_version(resolve_caching_side(repository, "old", DATABASE_CACHE, "state.db"))
    with serve_version(resolve_caching_side(repository, "new", DATABASE_CACHE, "state.db")) as call_function:
        assert call_function() == "new"
        with closing(sqlite3.connect("state.db", isolation_level=None)) as database:
            database.execute("update answers set text = 'seeded'")
        open_store().open_output_log(str(Path.cwd())).append([SCRIPT, "state.db"])
        assert call_function() == "seeded"


def test_a_database_of_the_user_is_never_replaced_with_an_empty_one(repository):
    with closing(sqlite3.connect("state.db", isolation_level=None)) as database:
        database.execute("create table answers as select 'seeded' as text")
    assert call_version(resolve_caching_side(repository, "old", DATABASE_CACHE, "state.db")) == "seeded"
    assert FOREIGN_WRITE_ERROR in call_version(resolve_caching_side(repository, "new", DATABASE_CACHE, "state.db"))


def test_versions_share_a_call_counter(repository):
    lines = ("count = int(open('calls').read())", "Path('calls').write_text(str(count + 1))", "return {answer!r}")
    repository.write("calls", "0")
    for answer in ("old", "new"):
        assert call_version(resolve_caching_side(repository, answer, lines)) == answer
    assert Path("calls").read_text() == "2"


def test_a_cached_integer_is_not_a_counter(repository):
    assert call_version(resolve_caching_side(repository, "4")) == "4"
    assert FOREIGN_WRITE_ERROR in call_version(resolve_caching_side(repository, "5"))


def test_system_queries_of_the_standard_library_need_no_ignored_file(repository):
    write_function(
        repository,
        "import ctypes.util, platform",
        "platform.processor(); ctypes.util.find_library('c')",
        "return 'done'",
    )
    repository.write(".gitignore", "dist/")
    repository.commit_all()
    repository.write("dist/shop.whl", "")
    assert call_version(resolve_side(git="main")) == "done"


def test_concurrent_sides_fail_instead_of_exchanging_answers(repository):
    versions = [resolve_caching_side(repository, answer) for answer in ("old", "new")]
    with serve_version(versions[0]) as call_baseline, serve_version(versions[1]) as call_candidate:
        assert [call_baseline(), call_candidate()] == ["old", "new"]
        assert FOREIGN_WRITE_ERROR in call_baseline()


def test_rewriting_a_foreign_cache_does_not_clear_the_violation(repository):
    call_version(resolve_caching_side(repository, "old"))
    write_function(repository, "text = open('cache').read()", "Path('cache').write_text(text)", "return text")
    version = resolve_side()
    assert all(FOREIGN_WRITE_ERROR in call_version(version) for _ in range(2))


def test_a_file_that_the_user_rewrote_belongs_to_no_version(repository):
    call_version(resolve_caching_side(repository, "old"))
    for heartbeat_path in open_store().directory.glob("heartbeats/*"):
        os.utime(heartbeat_path, (1, 1))  # Independent of the file system's timestamp resolution.
    repository.write("cache", "seeded")
    assert call_version(resolve_caching_side(repository, "new")) == "seeded"


def test_versions_append_to_one_file_and_overwrite_one_scratch_file(repository):
    for answer in ("old", "new"):
        lines = ("print({answer!r}, file=open('calls', 'a'), flush=True)", "Path('scratch').write_text({answer!r})")
        assert (
            call_version(resolve_caching_side(repository, answer, (*lines, "return open('scratch').read()"))) == answer
        )
    assert Path("calls").read_text() == "old\nnew\n"


def test_a_function_sees_its_own_new_files_and_not_those_added_during_the_run(repository):
    write_function(
        repository,
        "found = [Path(name).exists() for name in ('added', 'by_python', 'by_shell')]",
        "Path('by_python').write_text(''); os.system('touch by_shell')",
        "return str(found)",
    )
    with serve_version(resolve_side()) as call_function:
        repository.write("added", "")
        assert [call_function(), call_function()] == ["[False, False, False]", "[False, True, True]"]


@pytest.mark.parametrize("git", [None, "main"])
def test_writes_of_a_subprocess_reach_the_project_with_the_reply_unless_the_side_is_a_commit(repository, git):
    command = "mkdir output; touch output/new.txt ../parent.txt; printf edited > suffix.txt"
    write_function(repository, f"subprocess.run({command!r}, shell=True, check=True)", "return 'done'")
    repository.commit_all()

    assert call_version(resolve_side(git=git)) == "done"  # The process then gets SIGKILL.
    assert [Path(name).is_file() for name in ("output/new.txt", "../parent.txt")] == [git is None] * 2
    assert Path("suffix.txt").read_text() == ("es" if git else "edited")


def test_a_subprocess_edit_never_overwrites_an_edit_of_the_user(repository):
    write_function(repository, "os.system('printf function > suffix.txt')", "return 'done'")
    with serve_version(resolve_side()) as call_function:
        repository.write("suffix.txt", "user")
        assert call_function() == "done"
    assert Path("suffix.txt").read_text() == "user"
    assert [path.read_text() for path in Path().glob("suffix.conflict-*.txt")] == ["function"]


def test_python_and_a_subprocess_write_to_one_file_and_leave_no_temporary_file(repository):
    write_function(
        repository,
        "os.system(question)",
        "print('python', file=open('notes', 'a'), flush=True)",
        "return 'done'",
    )
    with serve_version(resolve_side()) as call_function:
        call_function("echo shell > notes; mkdir work; touch work/file")
        call_function("sed s/shell/edited/ notes > work/new; mv work/new notes; rm -r work")
    assert Path("notes").read_text() == "edited\npython\npython\n"
    assert not Path("work").exists()


def test_removing_files_and_a_tracked_directory_applies_to_the_project(repository):
    write_function(repository, "__import__('shutil').rmtree('data'); os.remove('suffix.txt')", "return 'done'")
    for name, text in {".gitignore": "raw/\n*.bin", "data/a.md": "", "data/b.bin": "", "data/raw/c.md": ""}.items():
        repository.write(name, text)

    assert call_version(resolve_side()) == "done"
    assert not any(map(os.path.lexists, ("data", "suffix.txt")))


def test_a_version_depends_on_data_outside_the_repository(repository, tmp_path):
    data_file = tmp_path / "prompt.txt"
    data_file.write_text("old")
    write_function(repository, f"return open({str(data_file)!r}).read()")
    repository.commit_all()
    named_version, commit_version = resolve_side(version="v2"), resolve_side(git="main")
    assert [call_version(named_version), call_version(commit_version)] == ["old", "old"]

    data_file.write_text("changed")
    assert all("prompt.txt has changed" in call_version(version) for version in (named_version, commit_version))
    with pytest.raises(Refused, match=r"prompt\.txt"):
        resolve_side(entry=named_version, version="v2")
    new_commit_version = resolve_side(git="main")
    assert new_commit_version.name != commit_version.name and call_version(new_commit_version) == "changed"


def test_temporary_files_are_not_dependencies(repository, tmp_path):
    output_file = str(tmp_path / "output")
    write_function(
        repository,
        "with __import__('tempfile').TemporaryDirectory() as directory: Path(directory, 'file').write_text('')",
        f"os.system('echo $$ > {output_file}; touch -t 209901010000 {output_file}'); open({output_file!r}).read()",
        "return 'done'",
    )
    version = resolve_side(version="v2")
    with serve_version(version) as call_function:
        assert [call_function(), call_function()] == ["done", "done"]
    assert resolve_side(entry=version, version="v2").snapshot == version.snapshot
    assert not list(open_store().directory.glob("writers/*"))


@pytest.mark.parametrize(
    ("expression", "ignored_file", "shared_path"),
    [
        ("subprocess.getoutput('cat ind*/* 2>/dev/null')", "index/terms", "index"),
        ("__import__('ctypes').CDLL(None).access(b'terms.faiss', 0) == 0", "terms.faiss", "*.faiss"),
        ("__import__('importlib.util').util.find_spec('plug' + 'ins')", "plugins/a.py", "plugins"),
        ("[name for name in os.listdir() if name[:2] == '.t']", ".terms", ".terms"),
        ("[name for name in os.listdir() if name[:2] == 'in']", "index/terms", "index/terms"),
    ],
)
def test_a_commit_that_may_lack_an_ignored_file_fails_until_it_is_shared(
    repository, expression, ignored_file, shared_path
):
    write_function(repository, f"return str(bool({expression}))")
    repository.write(".gitignore", ignored_file.partition("/")[0])
    repository.commit_all()
    repository.write(ignored_file, "text = 1")

    error = call_version(resolve_side(git="main"))
    assert ignored_file.partition("/")[0] in error and "shared_files" in error
    assert call_version(resolve_side(git="main", shared_files=[shared_path])) == "True"


def test_a_commit_with_a_subprocess_does_not_need_tool_directories_or_declined_files(repository):
    write_function(repository, "os.listdir()", "return subprocess.getoutput('echo done')")
    repository.write(".gitignore", ".venv/\n.env\n__pycache__/\n*.egg-info/\ndocs/site/")
    repository.write("docs/index.md", "")
    repository.commit_all()
    for name in (".venv/pyvenv.cfg", ".venv/lib/a.py", ".env", "__pycache__/a.pyc", "shop.egg-info/PKG-INFO"):
        repository.write(name, "")
    assert call_version(resolve_side(git="main")) == "done"

    repository.write("docs/site/index.html", "")
    assert call_version(resolve_side(git="main", shared_files=[])) == "done"
