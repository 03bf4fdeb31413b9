"""Prints the requirements of the named extras, so that pip can add them without a rebuild.

The name "floors" stands for the oldest versions of cmix's own dependencies.
"""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
floors = [requirement.replace(">=", "==") for requirement in settings["project"]["dependencies"]]
groups = settings["project"]["optional-dependencies"] | {"floors": floors}
for name in sys.argv[1:]:
    print(*groups[name], sep="\n")
