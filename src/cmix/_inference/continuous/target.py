"""The function to climb or integrate: likelihood times prior, in a transform, cell by cell."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cmix._errors import ConvergenceError
from cmix._extremes import greatest, least
from cmix._inference.continuous.transform import ONE_CELL, Transform
from cmix._inference.countable import product
from cmix._inference.members import Likelihood, Probe, Sequences
from cmix._lazy import scipy_special
from cmix._priors.discrete import Window
from cmix._typing import Array, Named

MAX_CELLS = 2**16

Height = Callable[[Array, Array], Array]  # of points and their cells


class Cut(NamedTuple):
    """The share Φ((y − place) / width) of a posterior, for the coordinate y on one axis."""

    axis: int
    place: float
    width: float  # negative for the other side


class Target:
    """A posterior, in *cells*.

    A cell has one smooth part of each continuous prior, one value of each discrete parameter, and
    one side of each of its `cuts`.
    Points and values have shape (axes, K), and belong in equal runs to the `cells`.
    """

    discrete: dict[str, Array]
    cuts: dict[int, list[Cut]]
    reduction: Callable[[Named, Array], Array] | None = None  # the likelihood, given the log prior

    def __init__(
        self, likelihood: Likelihood, transforms: Sequence[Transform], windows: Mapping[str, Window]
    ) -> None:
        self.likelihood = likelihood
        self.member_probe: Probe = likelihood.probe
        combinations = math.prod(len(window.values) for window in windows.values())
        if len(transforms) * combinations > MAX_CELLS:
            raise ConvergenceError(
                f"{', '.join(windows)} need {len(transforms) * combinations} combinations of "
                f"values, and beside continuous priors the limit is {MAX_CELLS}; give narrower or "
                "continuous priors"
            )
        self._lay_out([transform for transform in transforms for _ in range(combinations)])
        self.transform = Transform.joined(self.transforms if len(transforms) > 1 else transforms)
        if windows:
            discrete, log_prior = product(windows)
            each = np.arange(self.cells) % combinations
            self.discrete = {name: column[each] for name, column in discrete.items()}
            self.cell_log_prior = log_prior[each]

    def _lay_out(self, transforms: Sequence[Transform]) -> None:
        self.transforms, self.cells = transforms, len(transforms)
        self.discrete, self.cuts = {}, {}
        self.cell_log_prior = np.zeros(self.cells)
        # Far in the prior's tails a family's formulas may fail, so they are not asked there.
        self.least_log_prior = np.full(self.cells, -math.inf)

    def only(self, cell: int) -> "Target":
        """One of the cells."""
        if self.cells == 1:
            return self
        return self.divided(np.array([cell]), {0: self.cuts[cell]} if cell in self.cuts else {})

    def divided(self, origins: Array, cuts: dict[int, list[Cut]]) -> "Target":
        """New cells, each of which is one of these, with its cuts."""
        new = copy.copy(self)
        new.transforms = [self.transforms[cell] for cell in origins.tolist()]
        new.transform, new.cells, new.cuts = Transform.joined(new.transforms), len(origins), cuts
        new.discrete = {name: column[origins] for name, column in self.discrete.items()}
        new.cell_log_prior = self.cell_log_prior[origins]
        new.least_log_prior = self.least_log_prior[origins]
        return new

    def landmarks(self, cells: Array) -> dict[int, Array]:
        """By axis, the coordinates of the likelihood's landmarks in these cells; NaN for none."""
        marks = self._landmarks(cells)
        return {
            axis: self.transform.coordinates(axis, marks[name], cells)
            for axis, name in enumerate(self.transform.priors)
            if name in marks
        }

    def _landmarks(self, cells: Array) -> Named:
        marks: Named = getattr(self.likelihood, "landmarks", {})
        return {name: row[None].repeat(len(cells), axis=0) for name, row in marks.items()}

    def members(self, values: Array, cells: Array = ONE_CELL) -> dict[str, Array]:
        """All the parameters by name."""
        members = {name: values[axis] for axis, name in enumerate(self.transform.priors)}
        for name, column in self.discrete.items():
            members[name] = column[cells].repeat(values.shape[1] // len(cells), axis=0)
        return members

    def probe(self, values: Array, cells: Array) -> tuple[Array, Array]:
        """X's conditional means and variances at a few telling positions."""
        return self.member_probe(self.members(values, cells))

    def heavy_tailed(self, cells: Array = ONE_CELL) -> Array:
        """By axis and cell, whether the prior may leave the parameter with no variance."""
        priors = (self.transforms[cell].priors.values() for cell in cells.tolist())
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
        """The log posterior. `log_prior`, the transform's, gains the cells' weights in place.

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
            anchors = self.transform.values(np.zeros((len(values), len(cells))), cells)
            np.copyto(values.reshape(-1, *runs.shape), anchors[..., None], where=barred)
            runs[barred] = -math.inf
        if self.cuts:
            self._share(values.reshape(-1, *runs.shape), runs, cells)
        if self.reduction:
            return log_prior + self.reduction(self.members(values, cells), log_prior)
        return log_prior + self.log_likelihood(values, cells)

    def _share(self, values: Array, log_priors: Array, cells: Array) -> None:
        """Adds the logs of the cells' shares to `log_priors`, which is by cell and point."""
        for cell in self.cuts.keys() & set(cells.tolist()):
            own = cells == cell
            for axis, place, width in self.cuts[cell]:
                y = self.transforms[cell].coordinates(axis, values[axis, own])
                log_priors[own] += scipy_special.log_ndtr((y - place) / width)

    def place(self, points: Array, cells: Array = ONE_CELL) -> tuple[Array, Array]:
        """The parameters, and the log density of their priors in the transform."""
        values, log_priors = self.transform.place(points, cells)
        return values, np.add.reduce(log_priors)

    def log_posterior(self, points: Array, cells: Array = ONE_CELL) -> Array:
        return self.weigh(*self.place(points, cells), cells)

    def likelihood_at(self, points: Array, cells: Array = ONE_CELL) -> Array:
        return self.log_likelihood(self.transform.values(points, cells), cells)

    def _first(self, bad: Array, values: Array, cells: Array) -> str:
        members = self.members(values, cells)
        return ", ".join(f"{name}={column[bad.argmax()]}" for name, column in members.items())


class Targets(Target):
    """The posteriors of several sequences, as one cell each."""

    def __init__(self, sequences: Sequences, transforms: Sequence[Transform]) -> None:
        self.sequences, self.transform = sequences, Transform.joined(transforms)
        self.owners = np.arange(len(transforms))  # the sequence of each cell
        self._lay_out(transforms)

    def divided(self, origins: Array, cuts: dict[int, list[Cut]]) -> Target:
        new = copy.copy(self)
        new.owners = self.owners[origins]
        return Target.divided(new, origins, cuts)

    def _landmarks(self, cells: Array) -> Named:
        each: Sequence[Named] = getattr(self.sequences, "landmarks", [{}] * self.cells)
        marks = {}
        for name in each[0]:
            rows = [each[cell].get(name, np.empty(0)) for cell in cells.tolist()]
            lengths = np.array([len(row) for row in rows])[:, None]
            marks[name] = np.full((len(rows), lengths.max()), np.nan)
            marks[name][np.arange(lengths.max()) < lengths] = np.concatenate(rows)
        return marks

    def probe(self, values: Array, cells: Array) -> tuple[Array, Array]:
        return self.sequences.probe(self.owners[cells], self._by_sequence(values, cells))

    def _ask(self, values: Array, cells: Array) -> Array:
        return self.sequences(self.owners[cells], self._by_sequence(values, cells)).ravel()

    def _by_sequence(self, values: Array, cells: Array) -> dict[str, Array]:
        return {name: row.reshape(len(cells), -1) for name, row in self.members(values).items()}
