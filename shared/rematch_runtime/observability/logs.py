"""Structured logging. Each line includes the current workspace, Experiment and trace id."""

import logging
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

from rematch_contracts.envelope import TraceContext
from rematch_runtime.settings import Settings

log_context: ContextVar[tuple[str, TraceContext] | None] = ContextVar("log_context", default=None)


class _JsonFormatter(logging.Formatter):
    def __init__(self, service: str) -> None:
        super().__init__()
        self._service = service

    def format(self, record: logging.LogRecord) -> str:
        context = getattr(record, "log_context", None) or log_context.get()
        workspace, trace_context = context or (None, TraceContext())
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "service": self._service,
            "message": _replace_surrogates(record.getMessage()),
            "workspace": workspace,
            "experiment": trace_context.experiment,
            "trace_id": trace_context.traceparent.split("-")[1] if trace_context.traceparent else None,
            "error": _replace_surrogates(self.formatException(record.exc_info)) if record.exc_info else None,
        }
        return orjson.dumps({name: value for name, value in fields.items() if value}).decode()


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def build_log_extra(workspace: str, trace_context: TraceContext) -> dict[str, object]:
    """Return the `extra` argument for a log call in a task where `log_context` is not set."""
    return {"log_context": (workspace, trace_context)}


def configure_logging(service: str, settings: Settings) -> None:
    handler = logging.StreamHandler()
    text_formatter = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonFormatter(service) if settings.log_format == "json" else text_formatter)
    logging.basicConfig(level=settings.log_level.upper(), handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("faststream").setLevel(logging.WARNING)
    # aiokafka logs each failed attempt to reach a broker; `retry_on_outage` reports an outage once.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
