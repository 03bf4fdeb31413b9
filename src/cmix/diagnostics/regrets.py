"""What a fit's estimates would cost, beyond the oracle's, if a given member were the truth.

Strata of the readings stand for many rows. Past 131,072 rows that each occur once, they are cut
from the highest and lowest 1% of the readings, and a seeded sample of the rest. Where members times
rows are too many, which is sooner for large counts, the average is over the heaviest members and an
even draw from the rest, and the bound starts from each parameter's extremes and closes in.
"""

import numpy as np

from cmix._data.summaries import CLEAN, Summary, pick
from cmix._decision.averaging import Members, Need
from cmix._decision.laws import Law
from cmix._decision.laws.binomial import BinomialMixture
from cmix._decision.losses import Function, Loss
from cmix._information.reading_law import thinned
from cmix._mixture.interface import Query
from cmix._mixture.mixture import Mixture
from cmix._typing import Array
from cmix.diagnostics.members import MemberSet, count, evenly, take

_MOST_ROWS = 1024  # beyond these, strata of the readings stand for the rest
_MOST_PLAIN_ROWS = 256  # the same where the reading is all that varies, or each row takes a search
_FEWEST_MEMBERS = 32
_TERMS = 2**18  # members times rows that one average or one search may take


class Regrets:
    """The regret per position, given the readings, of one sequence's estimates."""

    def __init__(self, mixture: Mixture, loss: Loss) -> None:
        self.family, self.loss = mixture.family, loss
        costly = isinstance(loss, Function) and self.family.alphabet is None
        rows, self.shares = _strata(mixture.summary, costly)
        fitted = mixture.refine(Query(rows, Need.of(loss.kind)))
        self.rows = rows | {CLEAN: fitted.evaluate(loss.decide, rows)}
        terms = self.shares.size * (16 if costly else 1)
        if isinstance(fitted.law(pick(rows, slice(None), slice(1)), 1), BinomialMixture):
            terms *= 1 + int(rows["y"].max() ** 0.5) // 8  # each law is a table about this wide
        self.budget = max(_TERMS // terms, _FEWEST_MEMBERS)

    def __call__(self, members: MemberSet) -> Array:
        """The regret under each member."""

        def excess(law: Law, estimates: Array) -> Array:
            best = self.loss.decide(law)
            if (best == estimates).all():
                return np.zeros(best.shape)
            gap = self.loss.risk(law, estimates) - self.loss.risk(law, best)
            return np.where(best == estimates, 0, np.fmax(gap, 0))

        values = {name: column[:, None] for name, column in members.items()}
        each = Members(self.family, values, np.ones((count(members), 1)))
        return (each.evaluate(excess, self.rows) * self.shares).sum(axis=1)

    def average(self, members: MemberSet, weights: Array) -> float:
        """The mean regret. If members are many, evenly drawn ones stand for all the lighter."""
        order = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        weights = weights[order]
        if order.size > self.budget:
            half = self.budget // 2
            totals = np.cumsum(weights[half:])
            drawn = half + np.searchsorted(totals, (np.arange(half) + 0.5) / half * totals[-1])
            order = np.r_[order[:half], order[drawn]]
            weights = np.r_[weights[:half], np.full(half, totals[-1] / half)]
        return float((weights * self(take(members, order))).sum())

    def worst(self, members: MemberSet) -> tuple[MemberSet, Array]:
        """Members, with their regrets: all, or else the extremes and a search that closes in."""
        size = count(members)
        if size <= self.budget:
            return members, self(members)
        order = np.lexsort(list(members.values()))
        tried = np.array([[v.argmin(), v.argmax()] for v in take(members, order).values()]).ravel()
        regrets = self(take(members, order[tried]))
        start, stop = 0, size
        while True:
            more = start + evenly(stop - start, self.budget // 4)
            tried, regrets = np.r_[tried, more], np.r_[regrets, self(take(members, order[more]))]
            if more.size == stop - start:
                return take(members, order[tried]), regrets
            best, reach = tried[regrets.argmax()], (stop - start) // 16
            start, stop = max(best - reach, 0), min(best + reach + 1, size)


def _strata(summary: Summary, costly: bool) -> tuple[dict[str, Array], Array]:
    """Rows, (1, R), and their shares of the positions. Strata are finest at the extremes."""
    summary = thinned(summary, "y")
    summary = summary.where(summary.counts[0] > 0)
    counts = summary.counts[0] / summary.size.item()
    rows = summary.rows | {"y": summary.column("y")[None]}
    plain = all(column.size == 1 for name, column in rows.items() if name != "y")
    most = _MOST_PLAIN_ROWS if plain or costly else _MOST_ROWS
    if counts.size <= most:
        return rows, counts
    order = np.argsort(rows["y"][0])
    totals = np.cumsum(counts[order])
    marks = np.arange(most) / most
    marks = marks - np.sin(2 * np.pi * marks) / (2 * np.pi)
    starts = np.unique(np.minimum(np.searchsorted(totals, marks, "right"), order.size - 1))
    shares = np.add.reduceat(counts[order], starts)
    middles = np.minimum(np.searchsorted(totals, np.cumsum(shares) - shares / 2), order.size - 1)
    return pick(rows, slice(None), order[middles]), shares
