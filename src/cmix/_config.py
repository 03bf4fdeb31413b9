"""What this installation was built with, and what it uses on this machine."""

import platform

import numpy as np

from cmix._core import parallel


def show_config() -> None:
    """Print the versions, whether OpenMP is built in, the vector level and the thread count.

    The thread count is what a large job would get at the moment of the call.
    """
    import scipy

    from cmix import __version__

    facts = {
        "cmix": __version__,
        "Python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
        "platform": f"{platform.system()} {platform.machine()}",
        "OpenMP": "yes" if parallel.OPENMP else "no",
        "vector level": parallel.vector_level(),
        "threads": parallel.thread_count(),
    }
    for name, value in facts.items():
        print(f"{name + ':':14}{value}")
