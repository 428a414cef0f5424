"""The public names of the `rematch` package."""

from rematch.client import Client
from rematch.config.experiment_file import Metric, Side
from rematch.errors import Refused, RematchError, Unreachable
from rematch.experiment import Experiment
from rematch.result import Result
from rematch.run import Run
from rematch_contracts.models.conversations import ReplayMode, TestCase
from rematch_contracts.models.endpoints import Price
from rematch_contracts.models.evaluators import Judge
from rematch_contracts.models.gates import Gate
from rematch_contracts.models.imports import ImportOptions
from rematch_contracts.models.providers import Anthropic, Haystack, Http, OpenAI, Python

__all__ = [
    "Anthropic",
    "Client",
    "Experiment",
    "Gate",
    "Haystack",
    "Http",
    "ImportOptions",
    "Judge",
    "Metric",
    "OpenAI",
    "Price",
    "Python",
    "Refused",
    "RematchError",
    "ReplayMode",
    "Result",
    "Run",
    "Side",
    "TestCase",
    "Unreachable",
]
