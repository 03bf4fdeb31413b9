"""Monte Carlo studies of any quantity against a length: seeded, parallel and resumable."""

from cmix._studies.checkpoints import read_checkpoint
from cmix._studies.curve import Curve, check_lengths, merge
from cmix._studies.execution import Workers, interruptible
from cmix._studies.runner import REFERENCE_SHARE, Seed, check_runs, run

__all__ = [
    "REFERENCE_SHARE",
    "Curve",
    "Seed",
    "Workers",
    "check_lengths",
    "check_runs",
    "interruptible",
    "merge",
    "read_checkpoint",
    "run",
]
