"""Step 3: a function of X's law, as a rule that step 4 applies."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from cmix._binning.interpolation import interpolated
from cmix._binning.strata import strata
from cmix._data.summaries import pick
from cmix._decision.averaging import Members, Need, Statistic
from cmix._decision.laws import Kind
from cmix._mixture.interface import Inference, Laws, Query, columns_read
from cmix._mixture.refinement.node_reduction import Reduced
from cmix._mixture.slices import Slices
from cmix._typing import Array, Named

_MANY_TERMS, _SORTED = 2**17, 2**13  # the least work, and the most rows, to look for repeats


class Rule:
    """A decision rule, or any other `function` of step 2's result and a row."""

    def __init__(
        self,
        inference: Inference,
        function: Callable[[Laws, Named], Array],
        kind: Kind,
        need: Need | None = None,
        tail: float | None = None,
    ) -> None:
        self.inference, self.function, self.kind = inference, function, kind
        self.which, self.need, self.tail = inference.which, need or Need.of(kind), tail

    @classmethod
    def of_law(
        cls, inference: Inference, statistic: Statistic, kind: Kind, need: Need | None = None
    ) -> "Rule":
        return cls(inference, lambda laws, rows: laws.evaluate(statistic, rows), kind, need)

    @classmethod
    def of_quantile(cls, inference: Inference, level: float) -> "Rule":
        def function(laws: Laws, rows: Named) -> Array:
            return laws.evaluate(lambda law: law.quantile(level), rows)

        # Both ends of an interval then share their members.
        return cls(inference, function, "root", tail=float(f"{min(level, 1 - level):.3g}"))

    @classmethod
    def of_predictive(cls, inference: Inference) -> "Rule":
        return cls(inference, lambda laws, rows: laws.predictive(rows), "size", Need.PREDICTIONS)

    def on_shared(self, rows: dict[str, Array]) -> Array:
        if isinstance(self.inference, Slices):
            return self.inference.answers(self.function, rows, self._by_members)
        return self._by_members(self.inference, rows)

    def _by_members(self, inference: Inference, rows: dict[str, Array]) -> Array:
        query, size = Query(rows, self.need, self.tail), rows["y"].size
        if inference.family.noise_law and inference.plan.smooth and (parts := strata(rows)):
            results = np.empty((1, size))
            for places, part in parts:
                results[:, places] = self._by_members(inference, part) if places.size else 0
            return results
        laws, plan = inference.refine(query), inference.plan
        if (
            isinstance(laws, Members)
            and plan.smooth
            and (found := _distinct(rows, laws.weights.size))
        ):
            return self._by_laws(inference, laws, query._replace(rows=found[0]))[:, found[1]]
        return self._by_laws(inference, laws, query)

    def _by_laws(self, inference: Inference, laws: Laws, query: Query) -> Array:
        rows, size, plan = query.rows, query.rows["y"].size, inference.plan
        if not plan.smooth or size <= plan.limits.reduced:
            return self.function(laws, rows)
        closed_form = self.kind != "root" and inference.family.alphabet is None
        few = plan.direct_rows(laws.weights.size)
        direct = size <= plan.direct_rows(laws.weights.size, closed_form)
        if direct and laws.weights.size == 1:
            return self.function(laws, rows)
        coordinates, tol = inference.bin_coordinates(query), inference.accuracy
        function: Callable[[Named], Array] = partial(self.function, laws)
        std: Callable[[Named], Array] = partial(laws.evaluate, lambda law: law.std())
        if isinstance(laws, Members):
            # All sets of few members would miss a kink that only light members have near a row.
            analytic = bool(coordinates and coordinates.analytic)
            analytic |= getattr(inference.family, "_analytic", False)
            function = Reduced(laws, self.function, self.kind, query, tol, plan, analytic)
            std = function.std
        density = self.need is Need.PREDICTIONS
        columns = rows if density else columns_read(inference.family, rows)
        if direct or coordinates is None or not coordinates.covers(columns):
            return function(rows)
        level = plan.first_level(size, coordinates.analytic)
        if self.kind != "mean":  # a decision may have kinks where the formulas have none
            coordinates = coordinates._replace(analytic=False)
        unit = std if self.kind in ("mean", "root") else None
        return interpolated(coordinates, rows, function, unit, tol / 2, few, density, level)

    def on_positions(self, rows: dict[str, Array]) -> Array:
        if self.which is None:
            return self.on_shared(rows)
        laws = self.inference.refine(Query(rows, self.need))
        step = math.ceil(2**20 / laws.weights.shape[1])
        parts = [slice(start, start + step) for start in range(0, self.which.size, step)]
        return np.vstack(
            [self.function(laws.take(self.which[part]), pick(rows, part)) for part in parts]
        )


def _distinct(rows: Named, members: int) -> tuple[Named, Array] | None:
    """The different rows, and which of them each is, if many repeat as rounded readings do."""
    size = rows["y"].size
    if members * size <= _MANY_TERMS or size > _SORTED or np.unique(rows["y"]).size > size / 2:
        return None
    table = np.vstack([column for column in rows.values() if column.size > 1])
    _, firsts, which = np.unique(table, return_index=True, return_inverse=True, axis=1)
    return (pick(rows, slice(1), firsts), which.ravel()) if firsts.size <= size / 2 else None
