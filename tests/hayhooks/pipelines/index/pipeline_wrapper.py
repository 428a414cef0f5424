"""Fills the store that the pipeline `manual` searches."""

from hayhooks import BasePipelineWrapper
from haystack import Document
from haystack.document_stores.in_memory import InMemoryDocumentStore


class PipelineWrapper(BasePipelineWrapper):
    def setup(self) -> None:
        self.store = InMemoryDocumentStore(index="manual")

    def run_api(self, pages: dict[str, str]) -> int:
        documents = [Document(id=page, content=text, meta={"page": page}) for page, text in pages.items()]
        return self.store.write_documents(documents)
