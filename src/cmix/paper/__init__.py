"""The examples and figures of the paper "Universal Denoising without Channel Knowledge"."""

import importlib
from typing import Any

from cmix.paper.examples import example1, example2, example3

__all__ = ["example1", "example2", "example3", "figure1", "figure2"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # the figures need all of cmix.regret, which the examples do not
        return getattr(importlib.import_module("cmix.paper.figures"), name)
    raise AttributeError(f"module 'cmix.paper' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
