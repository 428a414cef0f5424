"""Filters and selectors for a workspace's sessions: its recorded conversations, imported or live."""

from datetime import datetime

from pydantic import AwareDatetime, Field

from rematch_contracts.base import Model, Name
from rematch_contracts.models.catalogue import ManifestEntry


class SessionFilter(Model):
    pipeline: Name | None = None
    version: Name | None = None
    origin: Name | None = None
    tag: Name | None = None
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    ids: list[Name] = Field(default_factory=list, max_length=10_000)
    """Session ids or session keys."""

    def matches(self, entry: ManifestEntry, started_at: datetime) -> bool:
        source = entry.source
        return (
            self.pipeline in (None, source.pipeline)
            and self.version in (None, source.version)
            and self.origin in (None, source.origin)
            and (self.tag is None or self.tag in entry.tags)
            and (self.since is None or started_at >= self.since)
            and (self.until is None or started_at < self.until)
            and (not self.ids or entry.id in self.ids or entry.session in self.ids)
        )


class SessionSelector(SessionFilter):
    sample: int | None = Field(default=None, ge=1)
    seed: int = 0
