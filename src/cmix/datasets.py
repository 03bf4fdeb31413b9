"""Small published data sets."""

from typing import NamedTuple

import numpy as np

from cmix._typing import Array

__all__ = ["Estimates", "alpha_decays", "eight_schools", "insurance_claims"]


class Estimates(NamedTuple):
    """Noisy estimates `y` and their standard errors `se`."""

    y: Array
    se: Array


def alpha_decays() -> Array:
    """Scintillations in each of 2,608 equal intervals (Rutherford and Geiger, 1910).

    The source gives only how often each count occurred, so the counts come sorted.
    """
    intervals = [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1]
    return np.repeat(np.arange(len(intervals)), intervals)


def insurance_claims() -> Array:
    """Claims on each of 9,461 policies of La Royale Belge, sorted.

    The data are Thyrion's, as printed in Efron and Hastie (2016), Table 6.1.
    """
    policies = [7840, 1317, 239, 42, 14, 4, 4, 1]
    return np.repeat(np.arange(len(policies)), policies)


def eight_schools() -> Estimates:
    """The estimated effects of coaching in eight schools, with standard errors (Rubin, 1981)."""
    return Estimates(
        np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    )
