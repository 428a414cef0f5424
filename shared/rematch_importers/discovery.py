"""Module discovery, so that adding a format requires no registration."""

import importlib
import pkgutil
from functools import cache
from typing import Any


@cache
def discover_modules(package_name: str) -> list[Any]:
    """Import and return every module in the package `package_name`."""
    module_infos = pkgutil.iter_modules(importlib.import_module(package_name).__path__)
    return [importlib.import_module(f"{package_name}.{module_info.name}") for module_info in module_infos]
