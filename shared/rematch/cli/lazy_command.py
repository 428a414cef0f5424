"""A Click command whose implementation is imported only when it runs, so that help and completion start quickly."""

import gc
import importlib
from collections.abc import Callable
from typing import Any

import click

import rematch_contracts
from rematch.errors import ExitStatus


class LazyCommand(click.Command):
    """`handler` is `module:function` in this package. It is called with each parameter as a keyword argument."""

    def __init__(self, name: str, handler: str, summary: str, *parameters: click.Parameter) -> None:
        super().__init__(name, params=list(parameters), help=summary)
        self.module_name, self.function_name = handler.split(":")

    def load_handler(self) -> Callable[..., ExitStatus | None]:
        module = importlib.import_module(f"rematch.cli.{self.module_name}")
        handler: Callable[..., ExitStatus | None] = getattr(module, self.function_name)
        return handler

    def invoke(self, ctx: click.Context) -> Any:
        rematch_contracts.describes_fields = self.module_name == "project_commands"  # Only those render a schema.
        gc.set_threshold(100_000)  # Imports allocate many objects and leave no garbage.
        handler = self.load_handler()
        gc.freeze()
        gc.set_threshold(2000, 2, 2)  # Each HTTP request leaves its body in a reference cycle.
        return handler(**ctx.params)
