"""Monte Carlo studies of any quantity against a length: seeded, parallel and resumable."""

from cmix._studies.curve import Curve, check_lengths, merge
from cmix._studies.execution import interruptible
from cmix._studies.runner import check_runs, run

__all__ = ["Curve", "check_lengths", "check_runs", "interruptible", "merge", "run"]
