"""What readers report about a file, apart from its test cases."""

from collections.abc import Mapping

_MAX_FIELD_ROLES = 50
_MAX_WARNINGS = 20
_MAX_NAME_CHARACTERS = 200
METADATA_ROLE = "metadata"


class ImportNotes:
    """Collects `ImportSummary.field_roles` and `ImportSummary.warnings`, without duplicates and up to a limit."""

    def __init__(self) -> None:
        self.field_roles: dict[str, str] = {}
        self.warnings: list[str] = []

    def add_roles(self, field_roles: Mapping[str, str]) -> None:
        for name, role in field_roles.items():
            # A wide table must not displace the fields that matter.
            limit = _MAX_FIELD_ROLES if role == METADATA_ROLE else 2 * _MAX_FIELD_ROLES
            if name and len(name) <= _MAX_NAME_CHARACTERS and len(self.field_roles) < limit:
                self.field_roles[name] = role

    def add_warning(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(warning)
