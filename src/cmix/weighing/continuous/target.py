"""The function to climb or integrate: likelihood times prior, in a chart, cell by cell."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmix._typing import Array
from cmix.errors import ConvergenceError
from cmix.priors.discrete import Window
from cmix.weighing.continuous.chart import Chart
from cmix.weighing.countable import product
from cmix.weighing.members import Likelihood, Probe

MAX_CELLS = 2**16


class Target:
    """A posterior. A *cell* is one combination of values of the discrete parameters."""

    def __init__(self, likelihood: Likelihood, chart: Chart, windows: Mapping[str, Window]) -> None:
        self.likelihood, self.chart = likelihood, chart
        self.probe: Probe = likelihood.probe
        self.cells = math.prod(len(window.values) for window in windows.values())
        if self.cells > MAX_CELLS:
            raise ConvergenceError(
                f"{', '.join(windows)} need {self.cells} combinations of values, and beside "
                f"continuous priors the limit is {MAX_CELLS}; give narrower or continuous priors"
            )
        # Far in the prior's tails a family's formulas may fail, so they are not asked there.
        self.least_log_prior = -math.inf
        self.cell_log_prior: Array
        self.discrete, self.cell_log_prior = product(windows) if windows else ({}, np.zeros(1))

    def members(self, values: Array, cells: Any) -> dict[str, Array]:
        """All the parameters by name. `cells` holds one cell for each member, or one for all."""
        members = dict(zip(self.chart.priors, values, strict=True))
        for name, column in self.discrete.items():
            members[name] = column[np.broadcast_to(cells, values.shape[1:])]
        return members

    def log_likelihood(self, values: Array, cells: Any) -> Array:
        """The likelihood at each member. A NaN is never taken for zero."""
        result = self.likelihood(self.members(values, cells))[0]
        if math.isnan(result.max(initial=0)):
            raise ValueError(
                f"the likelihood is NaN at {self._first(np.isnan(result), values, cells)}; "
                "mend the model there, or give priors that leave such values out"
            )
        return result

    def log_prior(self, points: Array, values: Array, cells: Any) -> Array:
        """The prior's log density in the chart, with its cells' weights."""
        result = self.chart.log_prior(points, values)
        if not result.max(initial=0) < math.inf:
            result[result == math.inf] = -math.inf  # a pole holds no mass
            if np.isnan(result).any():
                raise ValueError(
                    f"the prior's density is NaN at {self._first(np.isnan(result), values, cells)}"
                    "; give a prior that is defined on all its support"
                )
        return result + self.cell_log_prior[cells] if self.discrete else result

    def log_posterior(
        self, points: Array, cells: Any, values: Array | None = None, log_prior: Array | None = None
    ) -> Array:
        """Their sum, from the parameters and the prior at the points if those are at hand."""
        values = self.chart.values(points) if values is None else values
        log_prior = self.log_prior(points, values, cells) if log_prior is None else log_prior
        if log_prior.min(initial=0) > self.least_log_prior:
            return log_prior + self.log_likelihood(values, cells)
        result, asked = np.full(len(log_prior), -np.inf), log_prior > self.least_log_prior
        if asked.any():
            cells = cells[asked] if self.discrete and np.ndim(cells) else cells
            result[asked] = log_prior[asked] + self.log_likelihood(values.compress(asked, 1), cells)
        return result

    def _first(self, bad: Array, values: Array, cells: Any) -> str:
        members = self.members(values, cells)
        return ", ".join(f"{name}={column[bad.argmax()]}" for name, column in members.items())
