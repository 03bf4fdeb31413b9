"""The module names that pickles of format 0 mention."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "averaging": "_decision.averaging",
    "chunked": "_fit.chunked",
    "data": "_data",
    "fitted": "_fit.fitted",
    "laws": "_decision.laws",
    "likelihood": "_mixture.likelihood",
    "losses": "_decision.losses",
    "meshing": "_binning",
    "mixture": "_mixture.mixture",
    "posterior": "_fit.posterior",
    "priors": "_priors",
    "probes": "_mixture.probes",
    "stand_ins": "_mixture.pseudo_observations",
    "studies": "_studies",
    "weighing": "_inference",
}


class _OldNames:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package == "cmix" and rest.partition(".")[0] in _MOVED:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _, old, *rest = module.__name__.split(".")
        home = importlib.import_module(".".join(["cmix", _MOVED[old], *rest]))
        vars(module).update({k: v for k, v in vars(home).items() if not k.startswith("__")})


sys.meta_path.append(_OldNames())  # type: ignore[arg-type]
