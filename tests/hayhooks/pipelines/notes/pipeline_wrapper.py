"""Keeps each session's history itself, and returns all of it through `to_dict`."""

from collections import defaultdict

from hayhooks import BasePipelineWrapper
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage


class PipelineWrapper(BasePipelineWrapper):
    def setup(self) -> None:
        self.llm = OpenAIChatGenerator(model="notes", max_retries=0)
        self.sessions = defaultdict(list)

    def run_api(self, note: str, session_id: str) -> list[dict]:
        messages = self.sessions[session_id]
        messages.append(ChatMessage.from_user(note))
        messages += self.llm.run(messages=messages)["replies"]
        return [message.to_dict() for message in messages]
