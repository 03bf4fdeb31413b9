"""Packages that only some features need."""

import importlib
from types import ModuleType


def require(module_name: str, extra: str) -> ModuleType:
    """Import a module that the extra `extra` installs, or say how to install it."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(
            f"this needs {module_name.partition('.')[0]}; to install it, run "
            f'pip install ".[{extra}]" in your clone of cmix'
        ) from error
