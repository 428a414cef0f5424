import pytest

from tests.support.repositories import Repository, write_agent


@pytest.fixture
def repository(tmp_path, monkeypatch):
    repository = Repository(tmp_path / "repository")
    write_agent(repository)
    monkeypatch.setenv("REMATCH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(repository.path)
    return repository
