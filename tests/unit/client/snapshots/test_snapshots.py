"""Snapshots and commits, from capture to the function's process, without a stack."""

import json
import os
import shutil
import sqlite3
import venv
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from rematch.config.experiment_file import Side
from rematch.config.yaml_file import read_model
from rematch.errors import Refused, RematchError
from rematch.snapshots import capture
from rematch.snapshots.revisions import read_revision, resolve_ref
from rematch.snapshots.versions import VersionResolver, open_store
from tests.support.repositories import Repository, build_side, write_agent
from tests.support.snapshots import call_version, resolve_side, serve_version, write_function


def test_edits_during_a_run_do_not_reach_the_function(repository):
    write_function(
        repository, "import prompts", "return prompts.PREFIX + (Path(__file__).parent / 'suffix.txt').read_text()"
    )
    with serve_version(resolve_side()) as call_function:
        write_agent(repository, prefix="n", suffix="o")
        assert call_function() == "yes"


@pytest.mark.parametrize("git", [None, "main"])
def test_credentials_are_read_in_place_and_never_stored(repository, monkeypatch, git):
    write_function(repository, "return Path('.env').read_text()")
    repository.write(".gitignore", "local.yaml\n")
    repository.commit_all()
    secret = "secret-value-0123456789"
    monkeypatch.setenv("SHOP_API_KEY", f"{secret}-from-shell")
    for name in (".env", "deploy/.env.production", "deploy/local.yaml", ".aws/config", "tls.key"):
        repository.write(name, secret)
    repository.write("account.json", json.dumps({"key": f"-----BEGIN PRIVATE KEY-----\n{secret}"}))
    repository.write("settings.yaml", f"key: {secret}-from-shell")
    monkeypatch.setenv("DATABASE_URL", f"postgresql://shop:url-{secret}@db/shop")
    repository.write("setenv.sh", f"export DATABASE_URL={os.environ['DATABASE_URL']}")
    repository.write("api_key.txt", f"sk-{secret}abcdefgh")
    (repository.path / "alias").symlink_to(".env")
    version = resolve_side(git=git)
    repository.write(".env", "rotated")

    assert call_version(version) == "rotated"
    assert not [file for file in open_store().directory.rglob("*") if file.is_file() and secret in file.read_text()]


def test_the_dataset_is_not_stored_and_rewriting_it_keeps_the_code_hash(repository):
    dataset_file = repository.path / "cases.jsonl"
    client = SimpleNamespace(local=True, get=lambda *arguments, **query: SimpleNamespace(items=[]))
    code_hashes = []
    for modified_at in (1, 2):
        dataset_file.write_text("erasable text")
        os.utime(dataset_file, (modified_at, modified_at))
        resolver = VersionResolver(Path.cwd(), {"candidate": Side(**build_side())}, [dataset_file], dataset_file)
        resolver.resolve(client, "candidate")
        code_hashes.append(resolver.code_hashes["candidate"])

    assert code_hashes[0] == code_hashes[1]
    assert "erasable text" not in [file.read_text() for file in open_store().directory.glob("objects/*")]


def test_files_beyond_the_limits_are_read_in_place_and_a_change_fails_the_replay(repository, monkeypatch):
    monkeypatch.setattr(capture, "MAX_ENTRIES", 20)
    write_function(repository, "return Path('index.bin').read_text()[:3] + Path('many/7').read_text()")
    repository.write("index.bin", "old" * 2**21)
    for index in range(30):
        repository.write(f"many/{index}", "7")
    version = resolve_side(version="v1")

    assert sum(file.stat().st_size for file in open_store().directory.rglob("objects/*")) < 10_000
    assert call_version(version) == "old7"
    repository.write("index.bin", "new" * 2**21)
    assert "index.bin has changed" in call_version(version)
    assert resolve_side("baseline", version, version="v1").changed_files == ["index.bin"]


@pytest.mark.parametrize(
    ("statement", "changed_file"),
    [
        ("[Path(name).read_text() for name in glob.glob('d' + 'ata/*')]", "data/added.txt"),
        ("Path('override.txt').exists()", "override.txt"),
        ("subprocess.run(['sh', '-c', 'cat suffix*'])", "suffix.txt"),
        ("Path('ign' + 'ored/a').read_text()", "ignored/a"),
        ("os.listdir('ign' + 'ored')", "ignored/added"),
        ("__import__('prom' + 'pts')", "prompts.py"),
    ],
)
def test_a_named_candidate_is_rejected_however_it_depends_on_a_changed_file(repository, statement, changed_file):
    write_function(repository, statement, "return 'yes'")
    for name, text in {"data/a.txt": "a", "ignored/a": "a", ".gitignore": "ignored/"}.items():
        repository.write(name, text)
    version = resolve_side(version="v2")
    assert call_version(version) == "yes"
    assert resolve_side(entry=version, version="v2").snapshot == version.snapshot

    repository.write(changed_file, "CHANGED = True")
    with pytest.raises(Refused, match=changed_file.removesuffix("/added")):
        resolve_side(entry=version, version="v2")


def test_a_named_candidate_adopts_a_file_that_it_has_not_read_and_a_baseline_does_not(repository):
    write_function(repository, "return Path(question + '.txt').read_text()")
    repository.write("0.txt", "yes")
    repository.write("1.txt", "old")
    version = resolve_side(version="v2")
    call_version(version)
    repository.write("1.txt", "new")

    assert resolve_side("baseline", version, version="v2").snapshot == version.snapshot
    with serve_version(resolve_side(entry=version, version="v2")) as call_function:
        assert call_function("1") == "new"
    with serve_version(version) as call_function:
        assert "1.txt has changed" in call_function("1")


def test_a_failed_import_does_not_reserve_a_version_name(repository):
    repository.write("prompts.py", "import missing_module")
    version = resolve_side(version="v2")
    assert "No module named 'missing_module'" in call_version(version)

    write_agent(repository)
    assert call_version(resolve_side(entry=version, version="v2")) == "yes"


def test_a_version_without_a_snapshot_adopts_one_and_is_guarded_from_then_on(repository):
    version = resolve_side(entry=SimpleNamespace(project=str(Path.cwd()), snapshot=None), version="v2")
    repository.write("suffix.txt", "changed")

    with pytest.raises(Refused, match=r"suffix\.txt"):
        resolve_side(entry=version, version="v2")


def test_a_version_from_another_machine_is_never_replayed_with_other_code(repository, monkeypatch, tmp_path):
    version = resolve_side(version="v1")
    shutil.rmtree(open_store().directory)
    write_agent(repository, prefix="n")

    baseline = resolve_side("baseline", version, version="v1")
    assert baseline.changed_files and baseline.snapshot is None
    assert "snapshot is not in" in call_version(version)


def test_what_the_function_writes_reaches_the_project_and_is_no_change_of_code(repository):
    write_function(
        repository,
        "count = int(Path('count').read_text()) + 1",
        "Path('count.tmp').write_text(str(count)); os.replace('count.tmp', 'count')",
        "os.makedirs('out', exist_ok=True); print(count, file=open('out/calls.txt', 'a'), flush=True)",
        "print(count, file=open(f'out/{count}.txt', 'x'), flush=True)",
        "Path('lock').write_text(''); os.remove('lock')",
        "sqlite3.connect('state.db', isolation_level=None).execute('insert into calls values (1)')",
        "return str(count)",
    )
    repository.write("count", "0")
    with closing(sqlite3.connect("state.db")) as database:
        database.execute("create table calls (number)")
        version = resolve_side(version="v2")

        assert [call_version(version), call_version(resolve_side(entry=version, version="v2"))] == ["1", "2"]
        assert database.execute("select count(*) from calls").fetchone() == (2,)
    assert [Path(name).read_text() for name in ("count", "out/calls.txt", "out/2.txt")] == ["2", "1\n2\n", "2\n"]
    assert not any(map(os.path.lexists, ("lock", "count.tmp")))


def test_a_file_that_an_earlier_version_built_is_an_input_of_one_that_only_reads_it(repository):
    write_function(repository, "Path('index').exists() or Path('index').write_text('a')", "return open('index').read()")
    call_version(resolve_side(version="v2"))
    version = resolve_side(version="v3", shared_files=["index"])
    assert call_version(version) == "a"

    repository.write("index", "rebuilt")
    with pytest.raises(Refused, match="index"):
        resolve_side(entry=version, version="v3")


def test_a_spawned_process_imports_from_the_commit(repository):
    write_function(
        repository,
        "import multiprocessing, prompts",
        "with multiprocessing.get_context('spawn').Pool(1) as pool: return pool.apply_async(prompts.get_text).get(60)",
    )
    repository.write("prompts.py", "def get_text():\n    return 'committed'")
    repository.commit_all()
    repository.write("prompts.py", "def get_text():\n    return 'edited'")

    assert call_version(resolve_side(git="main")) == "committed"


def test_a_commit_keeps_its_writes_and_gets_no_untracked_or_ignored_file(repository):
    write_function(repository, "Path('suffix.txt').write_text('x')", "return ' '.join(sorted(glob.glob('*.txt')))")
    repository.write(".gitignore", "ignored.csv")
    repository.write(".gitattributes", "suffix.txt export-ignore")
    repository.commit_all()
    repository.write("ignored.csv", "")
    repository.write("untracked.txt", "")
    files = repository.read_all_files()

    assert call_version(resolve_side(git="main")) == "suffix.txt"
    assert repository.read_all_files() == files


def write_ignored_data(repository):
    """Commit the function, and add files that git ignores."""
    repository.write(".gitignore", "data/raw/\nindex/*.json\ncache.json\n")
    repository.write("data/a.md", "a")
    repository.write("index/.gitkeep", "")
    repository.commit_all()
    for path in ("data/raw/b.md", "data/raw/nested/c.md", "index/terms.json", "cache.json"):
        repository.write(path, "x")


@pytest.mark.parametrize(
    ("expression", "missing_file"),
    [("glob.glob('index/*.json')", "index/terms.json"), ("Path('data/raw/b.md').exists()", "data/raw/b.md")],
)
def test_a_commit_that_tolerates_the_absence_of_ignored_data_fails(repository, expression, missing_file):
    write_function(repository, f"return str({expression})")
    write_ignored_data(repository)
    assert f"{missing_file} is ignored by git" in call_version(resolve_side(git="main"))


@pytest.mark.parametrize(
    ("statement", "missing_file"),
    [
        ("sqlite3.connect('store.db').execute('create table if not exists facts (text)')", "store.db"),
        ("os.listdir('docs')", "docs/private.md"),
        ("glob.glob('docs/*.md')", "docs/private.md"),
        ("list(Path('data').rglob('*.md'))", "data/raw/b.md"),
        ("with __import__('contextlib').suppress(ImportError): import local_settings", "local_settings.py"),
        ("glob.glob('data/*.md'), list(Path('docs').glob('*.txt')), __import__('prompts')", None),
    ],
)
def test_a_commit_fails_if_an_ignored_file_would_change_a_query_listing_or_import(repository, statement, missing_file):
    write_function(repository, statement, "return 'done'")
    repository.write("docs/public.md", "")
    repository.write(".git/info/exclude", "store.db\nprivate.md\nlocal_settings.py\n")
    write_ignored_data(repository)
    for path in ("store.db", "docs/private.md", "local_settings.py"):
        repository.write(path, "")

    expected = f"{missing_file} is ignored by git" if missing_file else "done"
    assert expected in call_version(resolve_side(git="main"))


def test_a_commit_may_recreate_an_ignored_database_only_if_a_pipeline_created_it(repository):
    write_function(repository, "sqlite3.connect('store.db').execute('create table calls (number)')", "return 'done'")
    repository.write(".gitignore", "store.db")
    repository.commit_all()
    with closing(sqlite3.connect("store.db")) as database:
        database.execute("create table facts (text)")
    assert call_version(resolve_side()) == "done"
    assert "store.db is ignored by git" in call_version(resolve_side(git="main"))

    Path("store.db").unlink()
    assert [call_version(resolve_side(git=git)) for git in (None, "main")] == ["done", "done"]


def test_a_commit_may_build_its_own_copy_of_an_ignored_file_and_miss_an_untracked_one(repository):
    write_function(
        repository,
        "Path('data/r' + 'aw').resolve()",
        "found = [Path(name).exists() for name in ('cache.json', 'untracked.txt')]",
        "Path('cache.json').write_text('{}')",
        "return str(found)",
    )
    write_ignored_data(repository)
    repository.write("untracked.txt", "")
    assert call_version(resolve_side(git="main")) == "[False, False]"


@pytest.mark.parametrize(
    "expression",
    ["path.name for path in Path('data').rglob('*.md')", "name for _, _, names in os.walk('data') for name in names"],
)
def test_a_recursive_listing_enters_ignored_directories(repository, expression):
    write_function(repository, f"return ' '.join(sorted({expression}))")
    write_ignored_data(repository)
    version = resolve_side(version="v2")
    assert call_version(version) == "a.md b.md c.md"

    repository.write("data/raw/d.md", "")
    with pytest.raises(Refused, match="data/raw"):
        resolve_side(entry=version, version="v2")


def test_locks_renames_and_temporary_directories_act_on_the_project_files(repository):
    write_function(
        repository,
        "import tempfile",
        "os.close(os.open('cache.lock', os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW))",
        "for name in 'xy': Path('output.tmp').write_text(name); os.replace('output.tmp', f'data/raw/{name}.txt')",
        "with tempfile.TemporaryDirectory(dir='.') as directory: Path(directory, 'file').write_text('')",
        "return 'done'",
    )
    write_ignored_data(repository)
    names = {path.name for path in repository.path.iterdir()}

    assert call_version(resolve_side()) == "done"
    assert [Path(f"data/raw/{name}.txt").read_text() for name in "xy"] == ["x", "y"]
    assert {path.name for path in repository.path.iterdir()} == names | {"cache.lock"}


def test_rmtree_removes_an_ignored_directory_from_the_project(repository):
    write_function(
        repository,
        "import shutil",
        "shutil.rmtree('data/raw'); os.mkdir('data/raw'); Path('data/raw/new.md').write_text('new')",
        "return ' '.join(os.listdir('data/raw'))",
    )
    write_ignored_data(repository)

    assert call_version(resolve_side()) == "new.md"
    assert [path.name for path in Path("data/raw").iterdir()] == ["new.md"]


@pytest.mark.parametrize("changed_file", ["data/raw/b.md", "data/raw/new.md", "../shared.txt"])
def test_a_commit_has_a_new_version_when_data_outside_it_changes(repository, changed_file):
    write_function(
        repository,
        f"calls = Path({str(repository.path)!r}, 'calls.txt'); calls.write_text(calls.read_text() + '.')",
        f"files = [Path('../shared.txt'), *Path({str(repository.path)!r}, 'data/raw').glob('*.md')]",
        "return ''.join(file.read_text() for file in files) + Path('suffix.txt').read_text()",
    )
    write_ignored_data(repository)
    repository.write("../shared.txt", "s")
    repository.write("calls.txt", "")
    version = resolve_side(git="main")
    assert call_version(version) == "sxes"
    repository.write("suffix.txt", "edited")
    assert resolve_side(git="main").name == version.name

    repository.write(changed_file, "changed")
    assert resolve_side(git="main").name != version.name


def test_a_commit_that_reads_a_changed_working_tree_file_by_its_absolute_path_fails(repository):
    write_function(repository, f"return open({str(repository.path / 'suffix.txt')!r}).read()")
    repository.commit_all()
    assert call_version(resolve_side(git="main")) == "es"

    repository.write("suffix.txt", "changed")
    assert "absolute path" in call_version(resolve_side(git="main"))


EDITABLE_FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "shop" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("installation", ["path_file", "finder", "copy"])
def test_a_commit_has_its_own_modules_however_the_project_is_installed(repository, installation):
    repository.write(".gitignore", ".venv/")
    repository.write("src/shop/__init__.py", "")
    repository.write("src/shop/agent.py", "from shop.prompts import TEXT\ndef answer(question):\n    return TEXT\n")
    repository.write("src/shop/prompts.py", "TEXT = 'committed'")
    repository.commit_all()
    repository.write("src/shop/prompts.py", "TEXT = 'edited'")
    venv.create(".venv", symlinks=True)
    [site_packages] = repository.path.glob(".venv/lib/*/site-packages")
    if installation == "path_file":
        (site_packages / "shop.pth").write_text(str(repository.path / "src"))
    elif installation == "finder":
        (site_packages / "shop_finder.py").write_text(
            EDITABLE_FINDER.format(file=f"{repository.path}/src/shop/__init__.py")
        )
        (site_packages / "shop.pth").write_text("import shop_finder")
    else:
        shutil.copytree("src/shop", site_packages / "shop")
        (site_packages / "shop-1.dist-info").mkdir()
        (site_packages / "shop-1.dist-info/direct_url.json").write_text(json.dumps({"url": repository.path.as_uri()}))

    versions = [resolve_side(function="shop.agent:answer", git=git) for git in ("main", None)]
    assert [call_version(version, python=repository.path / ".venv/bin/python") for version in versions] == [
        "committed",
        "edited",
    ]


def test_a_commit_never_runs_a_module_from_outside_it(repository, tmp_path, monkeypatch):
    repository.commit_all()
    repository.write("added.py", "def answer(question):\n    return 'working tree'\n")
    (tmp_path / "outside.py").write_text("def answer(question):\n    return 'outside'\n")
    monkeypatch.setenv("PYTHONPATH", f"{repository.path}:{tmp_path}")

    assert "No module named 'added'" in call_version(resolve_side(function="added:answer", git="main"))
    assert "has no module 'outside'" in call_version(resolve_side(function="outside:answer", git="main"))


def test_a_commit_has_its_submodules_at_their_commits(repository, tmp_path):
    library = Repository(tmp_path / "library")
    library.write("text.txt", "committed")
    library.commit_all()
    repository.run_git("submodule", "add", library.path, "library")
    write_function(repository, "return open('library/text.txt').read()")
    repository.commit_all()
    repository.write("library/text.txt", "edited")

    assert [call_version(resolve_side(git=git)) for git in ("main", None)] == ["committed", "edited"]


def test_the_digest_of_a_commit_equals_that_of_its_unmodified_working_tree(repository):
    repository.write(".github/workflow.yml", "")
    repository.write("notes.ipynb", "")
    repository.commit_all()
    assert resolve_side().snapshot.digest == resolve_side(git="main").snapshot.digest

    repository.write("suffix.txt", "changed")
    assert resolve_side().snapshot.digest != resolve_side(git="main").snapshot.digest


def test_a_ref_that_cannot_be_resolved_is_an_error_that_names_the_cause(repository, tmp_path):
    commit = repository.commit_all()
    repository.run_git("checkout", "-b", "feature")
    repository.run_git("clone", "--depth=1", repository.path.as_uri(), tmp_path / "shallow")
    repository.run_git("clone", repository.path, tmp_path / "clone")

    assert resolve_ref(repository.path, "main") == (repository.path, commit)
    for directory, ref, message in (
        (repository.path, "mian", "mian is an unknown ref"),
        (repository.path, "--all", "unknown ref"),
        (repository.path, "^main", "unknown ref"),
        (tmp_path / "shallow", "main", "shallow clone"),
        (tmp_path / "clone", "main", "git: origin/main"),
        (tmp_path, "main", "is not in one"),
    ):
        with pytest.raises(RematchError, match=message):
            resolve_ref(directory, ref)


@pytest.mark.parametrize(
    "fields", [{"version": "v1"}, {"python": None}, {"python": None, "http": {"url": "http://a.test"}}]
)
def test_git_is_rejected_beside_a_version_or_without_python(fields):
    with pytest.raises(ValueError, match="git"):
        Side(**build_side(git="main") | fields)


@pytest.mark.parametrize("ref", ["1.10", "12345e6"])
def test_a_ref_that_looks_like_a_number_is_read_verbatim(tmp_path, ref):
    path = tmp_path / "side.yaml"
    path.write_text(f"{{pipeline: support, python: 'agent:answer', git: {ref}}}")
    assert read_model(path, Side).git == ref


def test_the_revision_has_the_commit_and_the_dirty_flag(repository, tmp_path):
    assert read_revision(tmp_path) is None and read_revision(repository.path) is None
    commit = repository.commit_all()
    assert read_revision(repository.path).model_dump() == {"commit": commit, "dirty": False}

    repository.write("untracked.txt", "")
    assert read_revision(repository.path).dirty
