"""Renders the broker reference from the command and event models."""

from functools import cache

from rematch_contracts.commands import BundledConversation
from rematch_contracts.envelope import Topic, get_message_types
from rematch_contracts.models.conversations import Message, Span, TurnMetadata
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.work import Guide
from tools.contract.schemas import get_schema_filename
from tools.reference import experiment_file
from tools.reference.markdown import format_code, render_document, render_table
from tools.reference.model_reference import ModelClass, ModelReference

# These models are machine-written or defined by OpenAI, so the page links to the schema instead.
_SCHEMA_ONLY_MODELS = (BundledConversation, Guide, LocalEnvironment, Message, Span, TurnMetadata)


def _list_commands() -> list[ModelClass]:
    return [model for _, model in sorted(get_message_types(Topic.COMMANDS).items())]


@cache
def build_model_reference() -> ModelReference:
    external_links = dict.fromkeys(_SCHEMA_ONLY_MODELS, _get_schema_path(Topic.COMMANDS))
    return ModelReference("broker.md", _list_commands(), experiment_file.build_model_reference(), external_links)


def _get_schema_path(topic: Topic) -> str:
    return f"../../contract/{get_schema_filename(topic)}"


def _format_schema_link(topic: Topic) -> str:
    return f"[`{get_schema_filename(topic)}`]({_get_schema_path(topic)})"


def _render_message_table(topic: Topic) -> str:
    message_types = sorted(get_message_types(topic).items())
    rows = (
        (format_code(name), ", ".join(map(format_code, model.model_fields)), model.__doc__ or "")
        for name, model in message_types
    )
    return render_table(("`type`", "`data`", "Note"), rows)


def render_page() -> str:
    return render_document(
        "Broker reference",
        "[Broker](../broker.md) explains the envelope, outcomes and delivery."
        " A default that is not given is none, false or empty.",
        "## Commands",
        f"Each heading is a `type`, with the fields of its `data`."
        f" The schema is {_format_schema_link(Topic.COMMANDS)}.",
        *map(build_model_reference().render_section, _list_commands()),
        "## Shapes in commands",
        *map(build_model_reference().render_section, build_model_reference().nested_models),
        "## Events",
        f"Their fields' types are in {_format_schema_link(Topic.EVENTS)}.",
        _render_message_table(Topic.EVENTS),
        "## Dead letters",
        f"The schema is {_format_schema_link(Topic.DEAD_LETTERS)}.",
        _render_message_table(Topic.DEAD_LETTERS),
    )
