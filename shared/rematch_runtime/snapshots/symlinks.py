"""Wraps the `os` functions that would act on a checkout's symlink, and not on the project file that it stands for."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .audit import wrap_os_function
from .checkout import Checkout


def install_symlink_wrappers(checkout: Checkout) -> None:
    def wrap_open(function: Callable[..., Any]) -> Callable[..., Any]:
        def open_file(path: Any, flags: int, *arguments: Any, **options: Any) -> Any:
            if flags & os.O_NOFOLLOW and options.get("dir_fd") is None:  # File locks set this flag.
                copy_path = _to_absolute(path)
                if checkout.contains_path(copy_path) and not Path(checkout.get_source_path(copy_path)).is_symlink():
                    flags &= ~os.O_NOFOLLOW
            return function(path, flags, *arguments, **options)

        return open_file

    def wrap_rename(function: Callable[..., Any]) -> Callable[..., Any]:
        def rename_file(src: Any, dst: Any, **options: Any) -> None:
            copy_path = _to_absolute(src)
            if (
                not any(options.values())
                and checkout.is_project_link(copy_path)
                and not checkout.contains_path(os.path.realpath(Path(_to_absolute(dst)).parent))
            ):
                function(checkout.get_source_path(copy_path), dst)
                Path(copy_path).unlink()
            else:
                function(src, dst, **options)

        return rename_file

    wrap_os_function("open", wrap_open)
    wrap_os_function("rename", wrap_rename)
    wrap_os_function("replace", wrap_rename)


def _to_absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100
