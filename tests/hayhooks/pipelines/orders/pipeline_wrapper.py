"""An Agent with a tool. Its result repeats the history that it was sent."""

from hayhooks import BasePipelineWrapper
from haystack.components.agents import Agent
from haystack.components.generators.chat import OpenAIChatGenerator
from haystack.dataclasses import ChatMessage
from haystack.tools import tool


@tool
def order_status(order: str) -> str:
    """Tells where an order is."""
    return f"{order} has shipped"


class PipelineWrapper(BasePipelineWrapper):
    def setup(self) -> None:
        self.agent = Agent(chat_generator=OpenAIChatGenerator(model="orders"), tools=[order_status])

    def run_api(self, messages: list[dict]) -> dict:
        return self.agent.run(messages=[ChatMessage.from_openai_dict_format(message) for message in messages])
