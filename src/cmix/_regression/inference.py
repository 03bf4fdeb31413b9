"""A fitted regression, as the rest of cmix sees it."""

from collections.abc import Hashable
from typing import Self

import numpy as np

from cmix._data.summaries import CLEAN, Summary
from cmix._decision.averaging import Need
from cmix._display import rounded
from cmix._inference.members import QUADRATURE_TOL
from cmix._lazy import once
from cmix._mixture.interface import Query
from cmix._plan import Plan, thresholds
from cmix._priors import Prior, typical_value
from cmix._regression import marginals
from cmix._regression.family import NO_SPREAD, Regression
from cmix._regression.grid import Grid
from cmix._regression.laplace import approximate, derivatives
from cmix._regression.laws import Laws
from cmix._regression.links import IDENTITY
from cmix._regression.model import Model, Sample, Scaling
from cmix._regression.posterior import PARAMETER_TOL, Members, Weighed, weigh
from cmix._regression.tabulated import accelerated
from cmix._stored import Fields
from cmix._typing import Array, Generator, Named


def asked_rows(query: Query) -> dict[str, Array]:
    """The columns that X's law depends on, with a reading for each result."""
    size = max(column.size for column in query.rows.values())
    rows = {name: column for name, column in query.rows.items() if name != CLEAN}
    return rows | {"y": np.broadcast_to(rows["y"], (1, size))}


class Fitted:
    """The posterior of one sequence's regression. Given `fields`, nothing is weighed again."""

    which = null = None

    def __init__(
        self,
        family: Regression,
        summary: Summary,
        method: str,
        tol: float | None,
        fields: Fields | None = None,
    ) -> None:
        self.summary, self.method, self.tol = summary, method, tol
        self._last: dict[Need, Laws] = {}
        if fields is None:
            self.family = family.resolved(summary)
            self.model = Model.of(self.family, summary)
        else:
            self.family = family._with(fields["priors"])
            self.model = Model(self.family, Scaling(**fields["scaling"]))
        self._defaults = {name: self.family._values[name] for name in family.unknown}
        self.sample = Sample.of(self.model, summary.rows, summary.counts[0])[0]
        if fields is None:
            sample = accelerated(self.sample, self.accuracy)
            self.weighed = weigh(sample, self._guess(), self.accuracy, method == "plugin")
        else:
            grids = [(Grid(**grid), index) for grid, index in fields["grids"]]
            self.weighed = Weighed(Members(**fields["members"]), **fields["rules"], grids=grids)

    def stored(self) -> Fields:
        rules = self.weighed._asdict()
        return {
            "noise": self.family.learnt,
            "priors": self._defaults,
            "scaling": self.model.scaling._asdict(),
            "members": rules.pop("members")._asdict(),
            "grids": [(grid._asdict(), index) for grid, index in rules.pop("grids")],
            "rules": rules,
        }

    @property
    def accuracy(self) -> float:
        rough = self.family.keys and not self.model.gaussian
        return self.tol or (PARAMETER_TOL if rough else QUADRATURE_TOL)

    @property
    def plan(self) -> Plan:
        points = len(self.weighed.points)
        how = "a normal law" if points == 1 else f"a rule of {points:,} points"
        how = "in closed form" if self.model.gaussian else f"by {how}"
        engine = f"regression with the coefficients integrated {how}, and quadrature"
        return Plan(
            "regression by maximum likelihood" if self.method == "plugin" else engine, thresholds()
        )

    @property
    def log_evidence(self) -> Array:
        return np.array([self.weighed.log_evidence])

    @property
    def quadrature_error(self) -> float:
        return self.weighed.error

    @property
    def priors_in_words(self) -> dict[Hashable, str]:
        """Those of the intercept and the coefficients."""
        model, family = self.model, self.family
        words: dict[Hashable, str] = {}
        sd, origin = model.precisions.max(initial=1e-300) ** -0.5, model.scaling.origin
        if model.intercept:
            scale = "" if model.link is IDENTITY else f"its {model.link.name} is "
            words[family.centre] = f"{scale}normal about {rounded(origin, sd)}, with sd "
            words[family.centre] += rounded(sd, sd) + ", at the columns' means" * bool(family.keys)
        for name, each in zip(family.coefficients, sd / model.scaling.spans, strict=True):
            words[name] = (
                f"normal about 0, with sd {rounded(each, each)}" if each else "the intercept's"
            )
        if self._defaults.get("concentration") == NO_SPREAD:
            words["concentration"] = "fixed, so that X is its centre: single trials show no spread"
        return words

    def marginal(
        self, name: Hashable, dispersion: float = 1.0
    ) -> marginals.Marginal | marginals.Linear:
        """That of a parameter; or of a coefficient, whose variance `dispersion` multiplies."""
        members = self.weighed.members
        weighed = self.weighed._replace(
            members=members._replace(root=members.root * dispersion**0.5)
        )
        return marginals.marginal(self.model, weighed, name, self.accuracy)

    @once
    def dispersion(self) -> float:
        """The rows' squared scores over their information: near 1 if the source is right."""
        members, sample = self.weighed.members, self.sample
        if self.model.gaussian:  # least squares holds its intervals under any tails
            return 1.0
        size = self.summary.size.item()
        correction = size / max(size - len(sample.design), size / 2)
        best = members.take(np.array([members.weights.argmax()]))
        predictor = sample.fixed(best.values, best.coefficients[:, None])
        if self.family.grouped:
            levels = approximate(sample, best.values, best.coefficients, frozen=True).levels
            predictor += sample.each(self.model.group_scale(best.values) * levels)[:, None]
        steps = np.full((1, 1), self.model.scaling.unit / 100)
        _, scores, information = derivatives(sample, best.values, predictor, steps)
        squares = scores**2 / (1.0 if sample.counts is None else sample.counts.clip(1e-300))
        return float(correction * squares.sum() / max(information.sum(), 1e-300))

    def refine(self, query: Query) -> Laws:
        """A posterior asks about the same rows again and again, so their laws are kept."""
        rows, last = asked_rows(query), self._last.get(query.need)
        if last is None or not all(np.array_equal(last.rows[n], c) for n, c in rows.items()):
            rows = {name: column.copy() for name, column in rows.items()}
            last = Laws(self.sample, self.weighed, rows, query.need, self.accuracy)
            self._last[query.need] = last
        return last

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        self.refine(Query(rows, Need.CDFS)).draw(out, rng)

    def bin_coordinates(self, query: Query) -> None:
        return None

    def single(self, sequence: int) -> Self:
        return self

    def _guess(self) -> dict[str, float]:
        """Where the search starts: a user's wide prior may say little of that."""
        family, anchor = self.family, self.family.anchor(self.summary)
        priors = family.compound.source.default_priors(anchor)
        guess = {n: typical_value(p) for n, p in priors.items() if isinstance(p, Prior)}
        guess = {name: value / 4 if name == "scale" else value for name, value in guess.items()}
        return guess | {"group_scale": self.model.scaling.unit / 2}
