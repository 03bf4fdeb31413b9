"""What a study keeps of its runs: a few numbers for each length, however many runs there are."""

from typing import NamedTuple

import numpy as np

from cmix._typing import Array


class Moments(NamedTuple):
    """Each array has one entry for each length."""

    runs: int
    mean: Array
    scatter: Array  # the sum of squared deviations from the mean
    magnitude: Array  # the mean absolute value
    envelope: Array

    @classmethod
    def empty(cls, size: int) -> "Moments":
        return cls(0, *np.zeros((4, size)))

    @classmethod
    def of(cls, values: Array, envelope: Array) -> "Moments":
        """From arrays `[length, run]`."""
        mean = values.mean(axis=1)
        with np.errstate(invalid="ignore"):
            scatter = np.square(values - mean[:, None]).sum(axis=1)
        return cls(values.shape[1], mean, scatter, abs(values).mean(axis=1), envelope.mean(axis=1))

    def part(self, rows: slice, sign: int) -> "Moments":
        """Those of some of the lengths, for the values times `sign`."""
        return Moments(self.runs, sign * self.mean[rows], *(array[rows] for array in self[2:]))

    def pool(self, other: "Moments") -> "Moments":
        """The moments of both sets of runs together."""
        if not self.runs:
            return other
        runs = self.runs + other.runs
        mine, theirs = self.runs / runs, other.runs / runs
        with np.errstate(invalid="ignore"):
            between = np.square(self.mean - other.mean) * (self.runs * theirs)
        return Moments(
            runs,
            mine * self.mean + theirs * other.mean,
            self.scatter + other.scatter + between,
            mine * self.magnitude + theirs * other.magnitude,
            mine * self.envelope + theirs * other.envelope,
        )
