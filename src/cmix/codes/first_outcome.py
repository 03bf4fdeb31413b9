"""The law that codes an outcome which comes before a code has anything to go on.

Its density is 1 / (1 + z)² on z ≥ 0. Counts take the mass of [z, z + 1), and models of signed
numbers give half to each side. It is the same for every model, so it favours none.
"""

import math

import numpy as np

from cmix._typing import Array
from cmix.codes.model import Model


def first_length(model: Model, outcomes: Array) -> Array:
    """The length of each outcome; 0 for NaN, which stands for none."""
    size = np.abs(outcomes, dtype=float)
    if model.outcomes.whole:
        return np.fmax(np.log((size + 1) * (size + 2)), 0)
    return np.fmax(2 * np.log1p(size) + (math.log(2) if model.outcomes.low < 0 else 0), 0)
