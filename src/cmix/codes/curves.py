"""What a code loses, on average, against the best member of its model."""

import functools
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cmix import _studies
from cmix._typing import Array, Real
from cmix.codes.bayes import Bayes
from cmix.codes.code import BIC, Code, check_pair
from cmix.codes.estimators import Estimator
from cmix.codes.model import Model, OneParameter, Singular, Unit, nats_in
from cmix.codes.prequential import Prequential
from cmix.codes.smooth_sums import running_sums
from cmix.codes.sources import Source
from cmix.codes.totals import totals_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

KINDS = ("redundancy", "regret", "risk")
_BLOCK = 2**20  # outcomes in one block of runs
_MOST_SUMMED = 10**5  # outcomes in an exact sum for a user's estimator, which has a term for each
_PIECE = 2**16  # outcomes that are drawn at once

# A function of (size, total), and what to do with it at one size: average it, or apply it to runs.
Term = Callable[[Real, Real], Array]
Evaluate = Callable[[Term, int], Real]


def slope(model: Model, source: object) -> float:
    """The c in the prequential code's redundancy ½·c·ln n + O(1).

    It is the statistic's variance under the source, over that under the member with the same mean.
    For `Categorical` it is the number of letters that the source can produce, less 1. Moments are
    judged by the power at which the source's density falls far out, and not at all for a statistic
    of your own.

    Args:
        model: An exponential family.
        source: The scipy distribution of the outcomes.

    Warns:
        UserWarning: If the statistic lacks the fourth moment that the theorem needs.

    Raises:
        ValueError: If it lacks even a variance.
    """
    check_pair(model, BIC())
    truth = Source(model, source)
    if not isinstance(model, OneParameter):
        return float(np.count_nonzero(truth.mean) - 1)
    lack = f"under source {truth.name} the statistic of {model!r} has no"
    if truth.moments <= 2 or not np.isfinite(truth.dispersion):
        raise ValueError(
            f"{lack} finite variance, so c does not exist; Condition 1 of Grünwald and de Rooij "
            "needs four moments"
        )
    if truth.moments <= 4:
        warnings.warn(
            f"{lack} fourth moment, which Condition 1 of Grünwald and de Rooij needs; the "
            "redundancy may not grow as ½·c·ln n",
            stacklevel=2,
        )
    return truth.dispersion


def redundancy(
    model: Model,
    code: Code,
    source: object,
    lengths: "ArrayLike",
    kind: Literal["redundancy", "regret", "risk"] = "redundancy",
    runs: int | None = None,
    rng: _studies.Seed = None,
    *,
    unit: Unit = "nats",
    executor: _studies.Workers | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> _studies.Curve:
    """The expected excess length of a code, when outcomes are drawn independently from `source`.

    Outcomes that the code skips, or that Jeffreys' prior needs in order to start, are left out on
    both sides, so that the result does not depend on the unit. For the same reason the default
    `x0` of real outcomes is the mean of the source's statistic.

    An exact sum needs the law of the statistics' total. That is known for a source of whole numbers
    if the statistic is the outcome, or under `Categorical`; for a gamma source of shape ≥ 0.05
    under `Exponential`, `Gamma` and `NormalMean`; for the members of `NormalMean`, `NormalVariance`
    and `Pareto`; and for any source with a variance under `NormalMean`, with the built-in plug-in,
    `BIC`, or Jeffreys' or a normal prior. Sums are good to about a relative 1e-9 up to n = 10^6 and
    1e-6 at 10^9. The Bayes risk is a difference of two, and keeps six digits at n = 10^6. Heavy
    tails, or n beyond about 5·10^10 / variance, need `runs`.

    Args:
        model: An exponential family.
        code: A code for it.
        source: A scipy distribution, inside the model or not.
        lengths: The numbers of outcomes, n.
        kind: "redundancy" compares with the member nearest to the source, and "regret" with the
            one that is best in hindsight; both are the curve's `total`. "risk" is the redundancy
            of outcome n + 1 alone, the extended Kullback–Leibler risk; it is the curve's `mean`,
            and needs `Prequential` or exact `Bayes`.
        runs: How many sequences to simulate. None asks for the exact sum.
        rng: A seed or a generator.
        unit: `"nats"` or `"bits"`.
        executor: A `concurrent.futures.Executor` or a Dask `Client` for the runs.
        checkpoint: A file that keeps the runs' progress, and from which they resume.
        progress: Whether to show a progress bar; by default, on terminals and in notebooks.
    """
    check_pair(model, code)
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, not {kind!r}")
    truth, started = Source(model, source), code
    if isinstance(code, Prequential) and code.needs_first(model):
        # An x0 that follows the first outcome costs infinitely much on average, if that nears 0.
        started = replace(code, x0=truth.mean)
    study = _Study(model, started, truth, _studies.check_lengths(lengths), kind, nats_in(unit))
    study.check()
    description = {
        "quantity": kind,
        "model": repr(model),
        "code": repr(code),
        "source": study.source.name,
        **({} if unit == "nats" else {"unit": unit}),
    }
    try:
        if runs is None:
            return _studies.Curve.exact(study.lengths, study.exact(), description)
        return _studies.run(
            study.simulate,
            description,
            study.lengths,
            runs,
            rng,
            block_runs=study.block_runs,
            executor=executor,
            checkpoint=checkpoint,
            progress=progress,
        )
    except Singular as error:
        raise ValueError(
            f"some sequences from {study.source.name} have no length: {error}"
        ) from None


@dataclass(frozen=True)
class _Study:
    """Every kind is a sum of terms that each depend on the total at one size."""

    model: Any
    code: Code
    source: Source
    lengths: Array
    kind: str
    nats: float  # in the unit of the result

    @property
    def estimator(self) -> Estimator | None:
        return self.code.own if isinstance(self.code, Prequential) else None

    def check(self) -> None:
        if self.kind != "risk":
            return
        is_mixture = isinstance(self.code, Bayes) and not self.code.asymptotic
        if not (is_mixture or isinstance(self.code, Prequential)):
            raise ValueError(
                f'kind="risk" needs a code that predicts the next outcome, and {self.code!r} does '
                'not; use Prequential, exact Bayes, or kind="redundancy"'
            )

    def _gain(self, size: Real, total: Real) -> Array:
        """What the best member in hindsight saves over the one nearest to the source."""
        return self.model.excess(size, total, self.source.mean)

    def _hindsight(self, size: Real, total: Real) -> Array:
        self.model.require_maximum(total)
        return self._gain(size, total)

    def _whole(self, size: Real, total: Real) -> Array:
        return self.code.excess(self.model, size, total) - self._gain(size, total)

    def _head(self, size: Real, total: Real) -> Array:
        return self.code.head_excess(self.model, size, total) - self._gain(size, total)

    def _plugin_risk(self, size: Real, total: Real) -> Array:
        """The expected redundancy of the next outcome, given the past."""
        assert isinstance(self.code, Prequential)
        prediction = self.code.prediction(self.model, size, total)
        return self.model.divergence(self.source.mean, prediction)

    def _combine(self, at: Evaluate, since: Evaluate, plugin: Callable[[int], Real]) -> list[Real]:
        """The curve's `mean`. `at` takes the first n outcomes, `since` only the coded ones.

        For a code that follows the order, `plugin` gives the risk at n, or the sum of those before.
        """
        uncoded, ordered = self.code.uncoded(self.model), not self.code.ignores_order(self.model)
        head = functools.cache(lambda: at(self._head, uncoded) if uncoded else 0.0)
        values = []
        for n in self.lengths.tolist():
            if self.kind == "risk" and ordered:
                value = plugin(n)
            elif self.kind == "risk":
                after = at(self._whole, n + 1)  # infinite if the prior rules out an outcome
                value = after - np.where(after == np.inf, 0, at(self._whole, n))
            elif n <= uncoded:
                value = 0.0
            else:
                value = plugin(n) if ordered else at(self._whole, n) - head()
                if self.kind == "regret":
                    value = value + since(self._hindsight, n)
                value = value / n
            values.append(value / self.nats)
        return values

    def exact(self) -> Array:
        """The curve's `mean`, by sums over the laws of the totals."""
        model, code, uncoded = self.model, self.code, self.code.uncoded(self.model)
        is_bayes = isinstance(code, Bayes) and code.is_cheap(model)
        quadratic = is_bayes or isinstance(code, Prequential | BIC)
        if self.estimator:
            self._check_summable(self.estimator)
            totals = totals_of(self.source, None, False)
        else:
            totals = totals_of(self.source, code.kinks(model), quadratic)

        def at(term: Term, size: int) -> float:
            return (
                totals.expect(size, functools.partial(term, size)) if size else float(term(0, 0.0))
            )

        risk = functools.partial(at, self._plugin_risk)
        plugin: Callable[[int], Real] = risk
        if self.kind != "risk" and not code.ignores_order(model):
            risk(longest := int(self.lengths.max()))  # refuses at once what is too wide
            if self.estimator:  # it need not vary smoothly with n
                every = np.cumsum([0.0, *map(risk, range(uncoded, longest))])
                sums = every[np.maximum(self.lengths - uncoded, 0)]
            else:
                sums = running_sums(risk, uncoded, self.lengths)
            plugin = dict(zip(self.lengths.tolist(), sums, strict=True)).__getitem__
        return np.array(self._combine(at, lambda f, n: at(f, n - uncoded), plugin))

    def _check_summable(self, estimator: Estimator) -> None:
        if estimator.reads_past:
            raise ValueError(
                "an exact sum needs an estimator of (n, total); give runs=... to simulate this one"
            )
        if self.kind != "risk" and self.lengths.max() > _MOST_SUMMED:
            raise ValueError(
                f"an exact sum for an estimator of your own goes up to n = {_MOST_SUMMED:,}; give "
                'shorter lengths, kind="risk" or runs=...'
            )

    @property
    def block_runs(self) -> int:
        """Runs in one block, which keeps a few totals for each."""
        kept = len(self.lengths) * self.model.dimension
        drawn = int(self.lengths.max()) if isinstance(self.model, OneParameter) else 0
        drawn *= 64 if self.estimator and self.estimator.reads_past else 1  # a call for each
        return int(np.clip(_BLOCK // max(kept, drawn), 1, _PIECE // 4))

    def simulate(self, rng: np.random.Generator, runs: int) -> Array:
        """The curve's `mean` in each of several runs, as [length, run]."""
        uncoded = self.code.uncoded(self.model)
        stops = {*self.lengths.tolist(), *(self.lengths + (self.kind == "risk")).tolist()}
        stops.add(min(uncoded, max(stops)))
        past = self.estimator if self.estimator and self.estimator.reads_past else None
        walk = functools.partial(self._walk_with_past, past) if past else self._walk
        totals, plugin = {}, {}
        for size, total, risks in walk(sorted(stops), runs, rng):
            totals[size], plugin[size] = total, risks
        values = self._combine(
            lambda term, n: term(n, totals[n]),
            lambda term, n: term(n - uncoded, totals[n] - totals[uncoded]),
            (lambda n: self._plugin_risk(n, totals[n]))
            if self.kind == "risk" and not past
            else plugin.__getitem__,
        )
        return np.array([np.broadcast_to(value, runs) for value in values])

    def _walk_with_past(
        self, estimator: Estimator, stops: list[int], runs: int, rng: np.random.Generator
    ) -> Iterator[tuple[int, Array, Array]]:
        """`_walk` for an estimator that reads the past. For "risk", the risks are not summed."""
        drawn = self.source.draw_statistics((runs, stops[-1]), rng)
        start, risks = self.code.skip, np.zeros(runs)

        def summed(first: int, stop: int) -> Array:
            rows = _studies.interruptible(drawn)
            means = np.array([estimator.along(self.model, row, first, stop) for row in rows])
            return self.model.divergence(self.source.mean, means).sum(axis=1)

        for stop in stops:
            if self.kind != "risk":
                start, risks = max(start, stop), risks + summed(start, stop)
            elif stop in self.lengths:
                risks = summed(stop, stop + 1)
            yield stop, drawn[:, :stop].sum(axis=1), risks

    def _walk(
        self, stops: list[int], runs: int, rng: np.random.Generator
    ) -> Iterator[tuple[int, Array, Array]]:
        """At each stop, the runs' totals, and the plug-in's summed risks where they are needed."""
        scalar, uncoded = isinstance(self.model, OneParameter), self.code.uncoded(self.model)
        summing = self.kind != "risk" and not self.code.ignores_order(self.model)
        size, total, risks = 0, np.zeros((runs, *np.shape(self.source.mean))), np.zeros(runs)
        for stop in stops:
            if not scalar:
                shares = self.source.mean / self.source.mean.sum()
                size, total = stop, total + rng.multinomial(stop - size, shares, runs)
            step = _PIECE // runs
            for start in _studies.interruptible(range(size, stop, step)):
                size = min(start + step, stop)
                drawn = self.source.draw_statistics((size - start, runs), rng)
                if summing and start >= uncoded:
                    running = np.cumsum(np.vstack([total, drawn[:-1]]), axis=0)
                    sizes = np.arange(start, size)[:, None]
                    risks = risks + self._plugin_risk(sizes, running).sum(axis=0)
                total = total + drawn.sum(axis=0, dtype=float)
            yield stop, total, risks
