"""The examples and figures of the paper "Universal Denoising without Channel Knowledge"."""

import importlib
from typing import TYPE_CHECKING

from cmix.paper.examples import example1, example2, example3

if TYPE_CHECKING:
    from cmix.paper.figures import figure1, figure2

__all__ = ["example1", "example2", "example3", "figure1", "figure2"]


if not TYPE_CHECKING:  # or a misspelt name would pass

    def __getattr__(name: str) -> object:
        if name in __all__:  # the figures need all of cmix.regret, which the examples do not
            return getattr(importlib.import_module("cmix.paper.figures"), name)
        raise AttributeError(f"module 'cmix.paper' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
