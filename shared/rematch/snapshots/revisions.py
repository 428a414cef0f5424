"""Resolves git refs, and reads the state of the working tree."""

from contextlib import suppress
from pathlib import Path

from rematch.errors import RematchError
from rematch_contracts.models.snapshots import GitRevision
from rematch_runtime.snapshots.git import GitError, find_repository, run_git


def read_revision(project: Path) -> GitRevision | None:
    """Return None if `project` is in no repository, or the repository has no commit."""
    if find_repository(project):
        with suppress(GitError):
            lines = run_git(project, "status", "--porcelain=v2", "--branch", "--no-ahead-behind").splitlines()
            if (commit := lines[0].removeprefix("# branch.oid ")) != "(initial)":
                return GitRevision(commit=commit, dirty=not lines[-1].startswith("#"))
    return None


def resolve_ref(project: Path, ref: str) -> tuple[Path, str]:
    """Return the repository that contains `project`, and the commit that `ref` names in it."""
    if (repository := find_repository(project)) is None:
        raise RematchError(f"git: {ref} needs a git repository, and {project} is not in one.")
    try:
        if commit := _find_commit(repository, ref):
            return repository, commit
        is_shallow = run_git(repository, "rev-parse", "--is-shallow-repository") == "true"
        if _find_commit(repository, f"origin/{ref}"):
            hint = f"Use `git: origin/{ref}`."
        elif is_shallow:
            hint = (
                "It is a shallow clone: run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`,"
                " or set `fetch-depth: 0` for actions/checkout."
            )
        else:
            hint = "Name a branch, a tag or a commit, or fetch it first."
    except GitError as error:
        raise RematchError(f"git: {ref} cannot be resolved in {repository}: {error}") from None
    raise RematchError(f"git: {ref} is an unknown ref in the repository {repository}. {hint}")


def _find_commit(repository: Path, ref: str) -> str | None:
    with suppress(GitError):
        commit = run_git(repository, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return commit if commit.isalnum() else None  # `^main` is a valid range, but not a commit.
    return None
