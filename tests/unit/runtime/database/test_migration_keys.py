from importlib import resources
from pathlib import Path

import pytest

from rematch_runtime.database.migrations import MIGRATION_KEYS, apply_migrations

REPOSITORY = Path(__file__).parents[4]
RELEASED_FIRST_MIGRATIONS = {
    "rematch_coordinator/migrations": "001_log_and_state.sql",
    "rematch_replay/migrations": "001_guide_answers.sql",
    "rematch_projection/migrations": "001_read_tables.sql",
    "rematch_runtime/migrations/jobs": "001_jobs.sql",
    "rematch_runtime/migrations/outbox": "001_outbox.sql",
    "rematch_runtime/migrations/sessions": "001_sessions.sql",
    "rematch_runtime/migrations/store": "001_content_and_secrets.sql",
}


@pytest.mark.parametrize(("migration_key", "file_name"), RELEASED_FIRST_MIGRATIONS.items())
def test_a_released_key_still_refers_to_its_migrations(migration_key, file_name):
    [(package, directory)] = [location for location, key in MIGRATION_KEYS.items() if key == migration_key]

    assert (resources.files(package) / directory / file_name).is_file()


def test_every_migration_directory_has_a_key():
    scripts = [path for root in ("services", "shared") for path in (REPOSITORY / root).rglob("001_*.sql")]
    directories = [resources.files(package) / directory for package, directory in MIGRATION_KEYS]

    assert {script.parent for script in scripts} == set(directories)


async def test_a_directory_without_a_key_is_not_migrated():
    with pytest.raises(KeyError, match="moved_package"):
        await apply_migrations(pool=None, schema="test", package="moved_package")
