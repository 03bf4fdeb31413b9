"""The function to climb or integrate: likelihood times prior, in a chart, cell by cell."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np

from cmix._errors import ConvergenceError
from cmix._extremes import greatest, least
from cmix._inference.continuous.chart import ONE_CELL, Chart
from cmix._inference.countable import product
from cmix._inference.members import Likelihood, Probe, Sequences
from cmix._priors.discrete import Window
from cmix._typing import Array

MAX_CELLS = 2**16


class Target:
    """A posterior. A *cell* is one chart, with one combination of the discrete parameters' values.

    Points and values have shape (axes, K), and belong in equal runs to the `cells`.
    """

    discrete: dict[str, Array]

    def __init__(
        self, likelihood: Likelihood, charts: Sequence[Chart], windows: Mapping[str, Window]
    ) -> None:
        self.likelihood = likelihood
        self.member_probe: Probe = likelihood.probe
        combinations = math.prod(len(window.values) for window in windows.values())
        if len(charts) * combinations > MAX_CELLS:
            raise ConvergenceError(
                f"{', '.join(windows)} need {len(charts) * combinations} combinations of values, "
                f"and beside continuous priors the limit is {MAX_CELLS}; give narrower or "
                "continuous priors"
            )
        self._lay_out([chart for chart in charts for _ in range(combinations)])
        self.chart = Chart.joined(self.charts if len(charts) > 1 else charts)
        if windows:
            discrete, log_prior = product(windows)
            each = np.arange(self.cells) % combinations
            self.discrete = {name: column[each] for name, column in discrete.items()}
            self.cell_log_prior = log_prior[each]

    def _lay_out(self, charts: Sequence[Chart]) -> None:
        self.charts, self.cells = charts, len(charts)
        self.discrete = {}
        self.cell_log_prior = np.zeros(self.cells)
        # Far in the prior's tails a family's formulas may fail, so they are not asked there.
        self.least_log_prior = np.full(self.cells, -math.inf)

    def only(self, cell: int) -> "Target":
        """One of the cells."""
        if self.cells == 1:
            return self
        one, own = copy.copy(self), slice(cell, cell + 1)
        one.chart, one.charts, one.cells = self.charts[cell], self.charts[own], 1
        one.discrete = {name: column[own] for name, column in self.discrete.items()}
        one.cell_log_prior = self.cell_log_prior[own]
        one.least_log_prior = self.least_log_prior[own]
        return one

    def members(self, values: Array, cells: Array = ONE_CELL) -> dict[str, Array]:
        """All the parameters by name."""
        members = {name: values[axis] for axis, name in enumerate(self.chart.priors)}
        for name, column in self.discrete.items():
            members[name] = column[cells].repeat(values.shape[1] // len(cells), axis=0)
        return members

    def probe(self, values: Array, cells: Array) -> tuple[Array, Array]:
        """X's conditional means and variances at a few telling positions."""
        return self.member_probe(self.members(values, cells))

    def heavy_tailed(self, cells: Array = ONE_CELL) -> Array:
        """By axis and cell, whether the prior may leave the parameter with no variance."""
        priors = (self.charts[cell].priors.values() for cell in cells.tolist())
        return np.array([[prior.heavy_tailed() for prior in some] for some in priors]).T

    def _ask(self, values: Array, cells: Array) -> Array:
        return self.likelihood(self.members(values, cells))[0]

    def log_likelihood(self, values: Array, cells: Array = ONE_CELL) -> Array:
        """The likelihood at each member. A NaN is never taken for zero."""
        result = self._ask(values, cells)
        if math.isnan(greatest(result)):
            raise ValueError(
                f"the likelihood is NaN at {self._first(np.isnan(result), values, cells)}; "
                "mend the model there, or give priors that leave such values out"
            )
        return result

    def weigh(self, values: Array, log_prior: Array, cells: Array = ONE_CELL) -> Array:
        """The log posterior. `log_prior`, the chart's, gains the cells' weights in place.

        Members that the prior rules out are moved to the anchor.
        """
        if not greatest(log_prior) < math.inf:
            log_prior[log_prior == math.inf] = -math.inf  # a pole holds no mass
            if (bad := np.isnan(log_prior)).any():
                raise ValueError(
                    f"the prior's density is NaN at {self._first(bad, values, cells)}; "
                    "give a prior that is defined on all its support"
                )
        runs, floors = log_prior.reshape(len(cells), -1), self.least_log_prior[cells]
        if self.discrete:
            runs += self.cell_log_prior[cells, None]
        if not least(log_prior) > greatest(floors):
            barred = runs <= floors[:, None]
            anchors = self.chart.values(np.zeros((len(values), len(cells))), cells)
            np.copyto(values.reshape(-1, *runs.shape), anchors[..., None], where=barred)
            runs[barred] = -math.inf
        return log_prior + self.log_likelihood(values, cells)

    def place(self, points: Array, cells: Array = ONE_CELL) -> tuple[Array, Array]:
        """The parameters, and the log density of their priors in the chart."""
        values, log_priors = self.chart.place(points, cells)
        return values, np.add.reduce(log_priors)

    def log_posterior(self, points: Array, cells: Array = ONE_CELL) -> Array:
        return self.weigh(*self.place(points, cells), cells)

    def _first(self, bad: Array, values: Array, cells: Array) -> str:
        members = self.members(values, cells)
        return ", ".join(f"{name}={column[bad.argmax()]}" for name, column in members.items())


class Targets(Target):
    """The posteriors of several sequences, as one cell each."""

    def __init__(self, sequences: Sequences, charts: Sequence[Chart]) -> None:
        self.sequences, self.chart = sequences, Chart.joined(charts)
        self._lay_out(charts)

    def probe(self, values: Array, cells: Array) -> tuple[Array, Array]:
        return self.sequences.probe(cells, self._by_sequence(values, cells))

    def _ask(self, values: Array, cells: Array) -> Array:
        return self.sequences(cells, self._by_sequence(values, cells)).ravel()

    def _by_sequence(self, values: Array, cells: Array) -> dict[str, Array]:
        return {name: row.reshape(len(cells), -1) for name, row in self.members(values).items()}
