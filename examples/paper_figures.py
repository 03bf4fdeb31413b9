"""Redraws both figures of the denoising paper: python examples/paper_figures.py [folder]"""

import argparse
from pathlib import Path

import cmix

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="where the PNGs go")
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)

for draw in (cmix.paper.figure1, cmix.paper.figure2):
    path = folder / f"{draw.__name__}.png"
    draw().savefig(path, dpi=90)
    print(path)
