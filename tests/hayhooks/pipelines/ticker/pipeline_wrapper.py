"""Streams its answer, so no result comes back."""

from collections.abc import Generator

from hayhooks import BasePipelineWrapper


class PipelineWrapper(BasePipelineWrapper):
    def setup(self) -> None:
        pass

    def run_api(self, query: str) -> Generator[str, None, None]:
        yield from query
