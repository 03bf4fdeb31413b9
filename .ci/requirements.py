"""Prints the requirements of the named extras, so that pip can add them without a rebuild.

The name "floors" stands for the oldest versions of cmix's dependencies and its users' extras.
"""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
groups = settings["project"]["optional-dependencies"]
bounded = settings["project"]["dependencies"] + [
    line for extra in ("pandas", "xarray", "sklearn", "plot", "dask") for line in groups[extra]
]
# pyarrow is in no extra, and 16 is its first release for NumPy 2.
groups["floors"] = [line.replace(">=", "==") for line in [*bounded, "pyarrow>=16.0"]]
for name in sys.argv[1:]:
    print(*groups[name], sep="\n")
