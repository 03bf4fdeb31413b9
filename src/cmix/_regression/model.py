"""The linear predictor of a regression, and the likelihood of rows as a function of it."""

import math
from collections.abc import Hashable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cmix._core.count_regressions import beta_binomial, negative_binomial
from cmix._data.summaries import Summary
from cmix._lazy import once
from cmix._regression.family import Regression
from cmix._regression.links import IDENTITY
from cmix._typing import Array, Named, Rows, Theta
from cmix.families.pairs import CONJUGATE
from cmix.families.pairs.beta_binomial import BetaBinomial
from cmix.families.pairs.gamma_poisson import GammaPoisson
from cmix.families.pairs.normal_normal import NormalNormal

# The sd of a coefficient's prior, in units of the link, for a change of 2 sd in its column.
_REAL_WIDTH, _RATIO_WIDTH = 30.0, 5.0
_LOGS = -600.0, 300.0
_HUGE = 1e8  # counts
_COLLINEAR = 1e-11  # the share of a column's variance that the others leave


class Scaling(NamedTuple):
    """What the fitted rows set: columns and coefficients in units where all priors are alike.

    Attributes:
        means: Subtracted from each column.
        spans: Then divides it. It is inf for a constant column, which is the intercept's.
        origin: The intercept's prior mean, on the link's scale and at the columns' means.
        unit: A large change of the predictor.
    """

    means: Array
    spans: Array
    origin: float
    unit: float


class Model:
    """The predictor is origin + offset + coefficients · columns + group_scale · level.

    Where the centre is UNKNOWN, the first coefficient is the intercept. Otherwise the centre is a
    parameter like the others, and takes the origin's place. Levels are standard normal.

    Attributes:
        precisions: Those of the coefficients' normal priors, whose means are 0.
        conjugate: Whether the likelihood has a closed form.
        gaussian: Whether the log-likelihood is quadratic in the predictor.
        negative_binomial: Whether it is that law's, whose derivatives are cheap.
        beta_binomial: Whether it is that law's.
    """

    def __init__(self, family: Regression, scaling: Scaling) -> None:
        self.family, self.scaling, self.link = family, scaling, family.link
        self.intercept = family.centre in family.unknown
        self.priors = {n: p for n, p in family.priors.items() if n not in family.unknown}
        pair = type(family.compound._pair)
        self.conjugate, self.gaussian = pair in CONJUGATE.values(), pair is NormalNormal
        self.negative_binomial = pair is GammaPoisson and family.known.get("background") == 0
        self.beta_binomial = pair is BetaBinomial
        self.used = np.flatnonzero(np.isfinite(scaling.spans))
        width = (_REAL_WIDTH if self.link is IDENTITY else _RATIO_WIDTH) * scaling.unit
        self.precisions = np.full(self.intercept + self.used.size, width**-2.0)

    @classmethod
    def of(cls, family: Regression, summary: Summary) -> "Model":
        """For a family that is resolved on these readings."""
        anchor, link = family.anchor(summary), family.link
        intercept = family.centre in family.unknown
        pooled = {"identity": anchor.centre, "log": anchor.size, "logit": anchor.proportion}
        origin = float(link.forward(pooled[link.name]))
        if link.name == "logit" and "offset" in family.added:
            origin -= summary.mean_of("offset")
        columns = np.array([summary.column(key) for key in family.keys])
        columns = columns.reshape(len(family.keys), summary.counts.size)
        means, spans, products = _standardising(columns, summary.counts[0], intercept)
        # Where no row has a column's first category, the priors set the level of the others.
        start = 0
        for _, categories in family.terms:
            own = columns[start : start + (1 if categories is None else len(categories) - 1)]
            if categories and own.size and own.any(axis=0).all():
                place = start + own.any(axis=1).argmax()
                products[place, place] = 0
            start += len(own)
        _refuse_collinear(products, family.coefficients, intercept)
        return cls(
            family, Scaling(means, spans, origin, anchor.spread if link is IDENTITY else 1.0)
        )

    def design(self, rows: Named, size: int) -> Array:
        """What multiplies each coefficient, (p, size)."""
        design = np.ones((self.precisions.size, size))
        for row, place in zip(design[self.intercept :], self.used, strict=True):
            np.subtract(rows[self.family.keys[place]], self.scaling.means[place], out=row)
            row /= self.scaling.spans[place]
        return design

    def origin(self, members: Named) -> Array:
        """(K, 1), or (1, 1) if all members share it."""
        if self.intercept:
            return np.full((1, 1), self.scaling.origin)
        return self.link.forward(self.value(self.family.centre, members))

    def group_scale(self, members: Named) -> Array:
        """The same."""
        return self.value("group_scale", members) if self.family.grouped else np.zeros((1, 1))

    def centre(self, predictor: Array) -> Array:
        """The source's, kept to where the formulas can square it or divide by it."""
        return self.link.inverse(predictor if self.link is IDENTITY else predictor.clip(*_LOGS))

    def arguments(self, members: Named, rows: Named, predictor: Array) -> tuple[Theta, Rows]:
        """Those of the compound's formulas, for a predictor of shape (K, M, rows)."""
        theta = {name: values[:, None, None] for name, values in members.items()}
        found = self.family.complete({})
        vars(found).update(theta | {self.family.centre: self.centre(predictor)})
        return found, SimpleNamespace(**rows)

    def value(self, name: str, members: Named) -> Array:
        """Any parameter's, (K, 1) or (1, 1)."""
        if name in members:
            return members[name][:, None]
        return np.full((1, 1), self.family.known[name], float)


class Sample:
    """T rows, in G runs that are each one group. With no groups they are one run.

    Attributes:
        rows: The channel's columns and the offset, each of length T or 1.
        design: (p, T).
        codes: (T,) and sorted: the groups.
        counts: How often each row occurs, or None for once.
        readings: How many rows the likelihood sums over; more than T if rows are pooled.
    """

    def __init__(
        self, model: Model, rows: Named, design: Array, codes: Array, counts: Array | None = None
    ) -> None:
        self.model, self.rows, self.design, self.counts = model, rows, design, counts
        self.codes, self.size, self.readings = codes, codes.size, codes.size
        self.starts = np.flatnonzero(np.r_[True, codes[1:] != codes[:-1]][: self.size])
        self.lengths = np.diff(self.starts, append=self.size)

    @classmethod
    def of(cls, model: Model, rows: Named, counts: Array) -> tuple["Sample", Array]:
        """Rows of shape (1, T) or (1, 1), sorted by group; and where each was."""
        size, family = counts.size, model.family
        flat = {name: column[0] for name, column in rows.items()}
        codes = np.broadcast_to(flat["group"] if family.grouped else 0.0, size)
        order = np.arange(size)
        if family.grouped and (codes[1:] < codes[:-1]).any():
            order = codes.argsort(kind="stable")
            flat, codes, counts = _taken(flat, order), codes[order], counts[order]
        own = {n: c for n, c in flat.items() if n == "offset" or n not in family.added}
        weights = None if (counts == 1).all() else counts
        return cls(model, own, model.design(flat, size), codes, weights), order

    def take(self, index: Array | slice) -> "Sample":
        """Some of the rows, in their order."""
        counts = None if self.counts is None else self.counts[index]
        rows = _taken(self.rows, index)
        return Sample(self.model, rows, self.design[:, index], self.codes[index], counts)

    def of_groups(self, codes: Array) -> "Sample":
        """All the rows of some groups, whose codes are sorted."""
        starts = self.codes.searchsorted(codes)
        lengths = self.codes.searchsorted(codes, "right") - starts
        return self.take(
            np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
        )

    def joined(self, other: "Sample", counts: Array) -> "Sample":
        """With the rows of other groups, which have these counts."""
        rows = {
            name: np.concatenate([np.broadcast_to(s.rows[name], s.size) for s in (self, other)])
            for name in self.rows
        }
        counts = np.r_[np.ones(self.size) if self.counts is None else self.counts, counts]
        design, codes = np.hstack([self.design, other.design]), np.r_[self.codes, other.codes]
        order = codes.argsort(kind="stable")
        return Sample(
            self.model, _taken(rows, order), design[:, order], codes[order], counts[order]
        )

    def totals(self, terms: Array) -> Array:
        """Sums over each group, along the last axis."""
        return np.add.reduceat(terms, self.starts, axis=-1)

    def each(self, values: Array) -> Array:
        """What broadcasts against the rows, from a value for each group."""
        return values if values.shape[-1] == 1 else values.repeat(self.lengths, axis=-1)

    def fixed(self, members: Named, coefficients: Array) -> Array:
        """The predictor less the group's shift, (K, N, T), from coefficients (K, N, p)."""
        fixed = coefficients @ self.design
        fixed += self.model.origin(members)[..., None] + self.rows.get("offset", 0.0)
        return fixed

    def log_likelihood(self, members: Named, predictor: Array) -> Array:
        """Each row's, times its count, for a predictor of shape (K, M, T)."""
        model, rows = self.model, self.rows
        if model.negative_binomial and self._moderate:
            shape = model.value("shape", members)[..., None]
            terms = negative_binomial(shape, rows["y"], rows["exposure"], predictor)
        elif model.beta_binomial and self._moderate:
            concentration = model.value("concentration", members)[..., None]
            terms = beta_binomial(concentration, rows["y"], rows["trials"], predictor)
        else:
            terms = model.family.compound.log_likelihood(*model.arguments(members, rows, predictor))
            terms = np.fmax(np.broadcast_to(terms, predictor.shape), -1e100)
        return terms if self.counts is None else terms * self.counts

    @once
    def _moderate(self) -> bool:
        """Whether the kernels keep their digits at these counts."""
        return bool(self.rows.get("trials", self.rows["y"]).max(initial=0) < _HUGE)


def _taken(rows: Named, index: Array | slice) -> dict[str, Array]:
    return {name: column[index] if column.size > 1 else column for name, column in rows.items()}


def _standardising(columns: Array, counts: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """Each column's mean; its span (twice its sd, or the range of two values); their products."""
    shares = counts / max(counts.sum(), 1)
    low, high = columns.min(axis=1, initial=math.inf), columns.max(axis=1, initial=-math.inf)
    constant = ~(low < high)
    means = np.where(low == high, low, columns @ shares) * intercept
    sizes = np.fmax(high - means, means - low).clip(0)
    scaled = (columns - means[:, None]) / np.where(sizes > 0, sizes, 1)[:, None]
    products = (scaled * shares) @ scaled.T
    spans = 2 * sizes * np.sqrt(products.diagonal())
    if intercept:
        two = ((columns == low[:, None]) | (columns == high[:, None])).all(axis=1)
        spans = np.where(two, high - low, spans)
    else:  # a constant column is then the intercept, and may have far to go
        spans = np.where(constant, sizes / 4, spans)
    # A column of zeros keeps a coefficient, of which the readings say nothing.
    return means, np.where(spans > 0, spans, np.where(means == 0, 1.0, math.inf)), products


def _refuse_collinear(products: Array, names: list[Hashable], intercept: bool) -> None:
    kept: list[int] = []
    for place in np.flatnonzero(products.diagonal()).tolist():
        shared = products[kept, place]
        weights = np.linalg.solve(products[np.ix_(kept, kept)], shared)
        if products[place, place] - weights @ shared < _COLLINEAR * products[place, place]:
            others = [repr(names[k]) for k, w in zip(kept, weights, strict=True) if abs(w) > 1e-6]
            raise ValueError(
                f"the column {names[place]!r} of covariates follows from {', '.join(others)}"
                f"{' and a constant' * intercept}, so the readings cannot tell their coefficients "
                "apart; drop one"
            )
        kept.append(place)
