"""R's ashr and mixsqp as peers. They need conda-forge's r-ashr, with its Rscript on the PATH."""

import contextlib
import functools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np


@contextlib.contextmanager
def session(y: np.ndarray, se: np.ndarray) -> Iterator[Callable[[str], np.ndarray]]:
    """Gives the estimates by a method that ashr.R names.

    R starts at the first request and keeps the data, so later requests time the method alone.
    """
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        data, result = Path(folder, "data"), Path(folder, "result")
        np.concatenate([y, se]).tofile(data)

        @functools.cache
        def r() -> subprocess.Popen:
            command = ["Rscript", Path(__file__).with_suffix(".R"), data, result]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            return stack.enter_context(subprocess.Popen(command, **pipes))

        def estimates(method: str) -> np.ndarray:
            r().stdin.write(f"{method}\n".encode())
            if (answer := r().stdout.readline()) != b"done\n":
                raise RuntimeError(f"R did not finish {method}, and said {answer!r}")
            return np.fromfile(result)

        yield estimates
