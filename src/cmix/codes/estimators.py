"""Prequential prediction by a user's estimator."""

import inspect
from collections.abc import Callable

import numpy as np

from cmix._typing import Array, Real
from cmix.codes.model import OneParameter

_BLOCK = 2**16  # outcomes at a time


class Estimator:
    """A function of `n` and `total`, or else of the `past` statistics, that estimates the mean."""

    def __init__(self, function: Callable[..., object]) -> None:
        forms = "a function of (n, total), under those names, or of the array of past outcomes"
        if not callable(function):
            raise TypeError(f"estimator must be {forms}, not {function!r}")
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            signature = inspect.signature(function)
        except ValueError:  # as for some compiled functions
            self.reads_past = True
            return
        self.reads_past = not {"n", "total"} <= signature.parameters.keys()
        try:
            signature.bind(0) if self.reads_past else signature.bind(n=0, total=0)
        except TypeError:
            raise TypeError(f"estimator must be {forms}, not of {signature}") from None

    def of_totals(self, model: OneParameter, size: Real, total: Real) -> Array:
        """The estimates after `size` outcomes with this `total`."""
        shape = np.broadcast(size, total).shape
        n, total = (np.broadcast_to(a, shape).astype(float).ravel() for a in (size, total))
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(self.function(n=n, total=total), float)
        except (TypeError, ValueError) as error:
            error.add_note(
                f"estimator {self.name} gets n and total as arrays; in place of if, max and math, "
                "use np.where, np.maximum and NumPy's functions"
            )
            raise
        if found.shape not in ((), (n.size,)):
            raise ValueError(
                f"estimator {self.name} returned the shape {found.shape}; n and total are arrays, "
                "so return one mean for each of their entries"
            )
        return self._checked(model, np.broadcast_to(found, n.size), size, shape).reshape(shape)

    def along(self, model: OneParameter, statistics: Array, first: int, stop: int) -> Array:
        """The estimates from the first i of a sequence's statistics, for first ≤ i < stop."""
        past = statistics.view()
        past.flags.writeable = False
        with np.errstate(all="ignore"):
            found = np.array([self.function(past[:i]) for i in range(first, stop)], float)
        if found.ndim != 1:
            raise ValueError(f"estimator {self.name} must return one number, the mean")
        return self._checked(model, found, np.arange(first, stop), found.shape)

    def _checked(
        self, model: OneParameter, means: Array, sizes: Real, shape: tuple[int, ...]
    ) -> Array:
        low, high = model.means
        if means.size and not (low < means.min() and means.max() < high):
            place = np.argmin((low < means) & (means < high))
            raise ValueError(
                f"estimator {self.name} gives {means[place]:g} after "
                f"{np.broadcast_to(sizes, shape).flat[place]:.0f} outcome(s), but a mean of "
                f"{model!r} lies strictly between {low:g} and {high:g}; keep it inside, or leave "
                "out the first outcomes with skip"
            )
        return means

    def lengths(self, model: OneParameter, outcomes: Array, uncoded: int) -> Array:
        """The lengths of all but the first `uncoded` in each row of possible outcomes."""
        if not self.reads_past:
            return lengths_by_totals(
                model, outcomes, uncoded, lambda n, total, _: self.of_totals(model, n, total)
            )
        lengths = np.zeros(len(outcomes))
        for row, z in enumerate(outcomes):
            z = z[~np.isnan(z)].astype(float)
            means = self.along(model, np.asarray(model.statistic(z)), uncoded, len(z))
            lengths[row] = model.lengths_at(z[uncoded:, None], means).sum() if means.size else 0
        return lengths


def lengths_by_totals(
    model: OneParameter, outcomes: Array, uncoded: int, predict: Callable[..., Array]
) -> Array:
    """The same, where `predict(size, total, row)` gives the means for arrays of those three."""
    lengths, sizes, totals = np.zeros((3, len(outcomes), 1))
    step = 1 + _BLOCK // max(len(outcomes), 1)
    for start in range(0, outcomes.shape[1], step):
        z = outcomes[:, start : start + step].astype(float)
        present = ~np.isnan(z)
        statistics = np.where(present, model.statistic(z), 0)
        size, total = (
            np.hstack(parts).cumsum(axis=1) for parts in [(sizes, present), (totals, statistics)]
        )
        sizes, totals, size, total = size[:, -1:], total[:, -1:], size[:, :-1], total[:, :-1]
        if (coded := present & (size >= uncoded)).any():
            rows = np.broadcast_to(np.arange(len(z))[:, None], z.shape)[coded]
            means = predict(size[coded], total[coded], rows)
            z[coded] = model.lengths_at(z[coded][:, None], means)
            lengths += z.sum(axis=1, where=coded, keepdims=True)
    return lengths[:, 0]
