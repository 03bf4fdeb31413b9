"""scipy.special, imported on first use so that `import cmix` stays light."""

import importlib
from typing import Any


class _ScipySpecial:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)


scipy_special = _ScipySpecial()
