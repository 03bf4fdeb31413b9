"""R's ashr as an outside peer: python -m benchmarks.ashr [path to Rscript]

ashr fits a more flexible prior (any unimodal mixture of normals), so it does more work than cmix's
point-normal family, and the two agree only roughly. Install it with conda-forge's r-ashr. The time
is that of the call inside R, without starting R or reading the data.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import cmix
from benchmarks.harness import best_time

SCRIPT = """
files <- commandArgs(trailingOnly = TRUE)
data <- matrix(readBin(files[1], "double", file.size(files[1]) / 8), ncol = 2)
run <- function(rows) ashr::ash(data[rows, 1], data[rows, 2], mixcompdist = "normal",
                                outputlevel = "PosteriorMean")
invisible(run(1:100))
seconds <- system.time(fit <- run(seq_len(nrow(data))))[["elapsed"]]
writeBin(c(seconds, ashr::get_pm(fit)), files[2])
"""


def ashr(rscript, y, se):
    with tempfile.TemporaryDirectory() as folder:
        script, data, result = (Path(folder, name) for name in ("ash.R", "data", "result"))
        script.write_text(SCRIPT)
        np.concatenate([y, se]).tofile(data)
        subprocess.run([rscript, script, data, result], check=True)
        found = np.fromfile(result)
    return found[0], found[1:]


def main(rscript="Rscript"):
    family = cmix.NormalMeans(noise=1, mean=0, sparsity=cmix.UNKNOWN)
    print("| T | cmix, ms | ashr, ms | cmix's squared error | ashr's |\n|--:|--:|--:|--:|--:|")
    for size in (1000, 100_000, 1_000_000):
        se = np.random.default_rng(size).uniform(0.5, 2, size)
        x, y = family.given(scale=3, sparsity=0.8).sample(size, rng=0, se=se)
        call = partial(cmix.denoise, y, family, se=se)
        seconds, theirs = ashr(rscript, y, se)
        assert np.sqrt(np.mean((call() - theirs) ** 2)) < 0.15
        errors = (f"{np.mean((estimates - x) ** 2):.4f}" for estimates in (call(), theirs))
        print(f"| {size:,} | {1e3 * best_time(call, 0.5):.3g} | {1e3 * seconds:,.0f} |", end=" ")
        print(*errors, sep=" | ", end=" |\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
