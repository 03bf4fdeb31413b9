"""Prints the requirements of the named extras, so that pip can add them without a rebuild."""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))[
    "project"
]
for extra in sys.argv[1:]:
    print(*project["optional-dependencies"][extra], sep="\n")
