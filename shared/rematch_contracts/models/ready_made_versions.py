"""Pins the version of each ready-made code Evaluator, independently of its source text."""

import json
from functools import cache
from pathlib import Path

VERSIONS_BY_CONCURRENCY_KEY: dict[str, dict[str, int]] = {
    "ready_made_assertions.py": {"code-1f4dde2446acb6113dfe": 1},
    "ready_made_contains.py": {"code-3f4c89defe3d6c53bef5": 1, "code-77e7e2e7231f244da160": 2},
    "ready_made_exact_match.py": {"code-657d34a83b11a5742308": 1, "code-36cde12891198116dbab": 2},
    "ready_made_json_schema.py": {"code-39944ba1ad4aa978685a": 1, "code-a731162682fa3760340a": 1},
    "ready_made_regex.py": {"code-d52a665dd3e23284bd6b": 1, "code-ffb1fc1a535cd7abf727": 1},
    "ready_made_retrieval.py": {"code-dba25ddff37a022881bf": 1, "code-ee1ef078f07793c7d435": 1},
    "ready_made_text_similarity.py": {"code-b45f991e97a6fefcb524": 1, "code-1347c3759f62a6144f0e": 1},
    "ready_made_tool_calls.py": {"code-36c2cbba35e8cf98256c": 1, "code-19b171a7f3a1ccbd892f": 2},
}
"""The version number of every source that a stored definition may contain, by file name.

A concurrency key is a hash of the source. Add one after each edit: with the latest number if no result changes, else
with the next. Never remove one. A source that is not listed is versioned by its text, as users' code is.
"""


def get_versioned_files(file: str, concurrency_key: str) -> dict[str, str] | None:
    """Return what the Evaluator version hashes instead of `Code.files`, or None if the source is not listed."""
    version_number = VERSIONS_BY_CONCURRENCY_KEY.get(file, {}).get(concurrency_key)
    if version_number is None:
        return None
    if version_number == 1 and file in load_release_sources():
        return {file: load_release_sources()[file]}
    return {file: f"\0ready-made version {version_number}"}  # No Python source has a null character.


@cache
def load_release_sources() -> dict[str, str]:
    """Return the sources of release 0.1 by file name. It hashed their text, so they identify version 1."""
    sources: dict[str, str] = json.loads(Path(__file__).with_name("ready_made_sources_0.1.json").read_bytes())
    return sources
