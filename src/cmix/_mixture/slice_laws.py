"""Step 3 for a group of slices that a conjugate pair's kernel has fitted."""

from typing import TYPE_CHECKING

import numpy as np

from cmix._data.summaries import CLEAN, Summary, pick
from cmix._decision.averaging import Statistic
from cmix._decision.laws import Law
from cmix._decision.laws.base import LossFunction
from cmix._mixture.conjugate import Columns, Question, Subject
from cmix._typing import Array, Named, Real

if TYPE_CHECKING:
    from cmix._mixture.slices import Slices

_EXTREME_LEVEL = 1e-7  # beyond it, the members that the kernel drops would matter
_LEVELS = np.array([0.03, 0.3, 0.7, 0.97])  # at which members are checked for any loss
_MOST_ROWS = 256  # at which such a loss is minimised without interpolation
_MOST_PREDICTED = 32  # rows, each of which takes a fit


class SliceLaws(Law):
    """X's laws at some rows, as far as the kernel gives them. It notes the slices that it fails.

    What the kernel cannot do for any slice raises NotImplementedError.
    """

    rows: Named

    def __init__(self, group: "Slices", length: int) -> None:
        self.group, self.length = group, length
        self.failed: Array = np.zeros(group.summary.batch, bool)

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        self.rows = rows
        return statistic(self, rows[CLEAN]) if CLEAN in rows else statistic(self)

    def predictive(self, rows: Named) -> Array:
        """The evidence with one more row, over that without it, under the same priors."""
        group, (batch, length) = self.group, self.group.summary.counts.shape
        if self.length > _MOST_PREDICTED or length > _MOST_ROWS:
            raise NotImplementedError

        def log_evidence(summary: Summary) -> Array:
            found = group.weighed(group.model, summary, group.accuracy / 2, group.priors)
            self.failed |= ~(found.errors <= found.accuracy)
            found.found[self.failed] = group.found[self.failed]
            return found.log_evidence

        fitted, shape = group.summary, (batch, self.length)
        counts, logs = np.hstack([fitted.counts, np.ones((batch, 1))]), np.empty(shape)
        old = {name: np.broadcast_to(c, (batch, length)) for name, c in fitted.rows.items()}
        new = {name: np.broadcast_to(rows[name], shape) for name in old}
        for row in range(self.length):
            both = {name: np.column_stack([old[name], new[name][:, row]]) for name in old}
            logs[:, row] = log_evidence(Summary(both, counts))
        results = np.exp(logs - log_evidence(fitted)[:, None])
        self.failed |= (abs(logs) > 1e10 * group.accuracy).any(axis=1)  # which would round
        return results

    def ask(self, question: Question, subject: Subject, asked: Columns) -> Array:
        group, levels = self.group, asked[3]
        if not 0 < self.length <= group.model.most_asked(question):
            raise NotImplementedError
        if question == Question.QUANTILE and (abs(levels - 0.5) > 0.5 - _EXTREME_LEVEL).any():
            raise NotImplementedError
        results, errors = group.solve(question, subject, asked, self.length)
        self.failed |= ~(errors <= group.accuracy)
        return results

    def _of_clean(self, question: Question, argument: Real = 0.0) -> Array:
        arguments = np.atleast_2d(np.asarray(argument, float))
        return self.ask(question, Subject.CLEAN, self.group.model.columns(self.rows, arguments))

    def mean(self) -> Array:
        return self._of_clean(Question.MEAN)

    def std(self) -> Array:
        return self._of_clean(Question.STD)

    def cdf(self, x: Real) -> Array:
        return self._of_clean(Question.CDF, x)

    def sf(self, x: Real) -> Array:
        return self._of_clean(Question.SF, x)

    def quantile(self, q: Real) -> Array:
        return self._of_clean(Question.QUANTILE, q)

    def pmf(self, x: Real) -> Array:
        if self.group.has_null:
            return self._of_clean(Question.PMF, x)
        return 0 * self.std()  # which fails where X is exact

    def null_probability(self) -> Array:
        return self.pmf(self.group.model.location)

    def lfsr(self) -> Array:
        return self.lesser_side(self.group.model.location)

    def shortfall(self, x: Real) -> Array:
        return self._of_lines(lambda law, x: law.shortfall(x), x)

    def truncated(self, limit: float) -> Array:
        return self._of_lines(lambda law: law.truncated(limit))

    def best_value(self, loss: LossFunction) -> Array:
        return self._of_lines(lambda law: law.best_value(loss))

    def risk(self, loss: LossFunction, estimate: Array) -> Array:
        return self._of_lines(lambda law, x: law.risk(loss, x), estimate)

    def _of_lines(self, statistic: Statistic, x: Real | None = None) -> Array:
        """From the members at which the kernel finds each row's quantiles."""
        if not 0 < self.length <= _MOST_ROWS:
            raise NotImplementedError
        rows = {name: column for name, column in self.rows.items() if name != CLEAN}
        results = np.zeros((len(self.failed), self.length))
        each = self.group.exported(rows, _LEVELS, self.group.accuracy)
        rows |= {} if x is None else {CLEAN: np.atleast_2d(np.asarray(x, float))}
        for b, lines in enumerate(each):
            if lines is None:
                self.failed[b] = True
            else:
                own = pick(rows, slice(b, b + 1))
                results[b] = self.group.model.evaluate(lines, statistic, own)[0]
        return results
