"""The plug-in code, which predicts each outcome by the member that best fits the past."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from cmix._core.code_lengths import running_lengths
from cmix._stored import Fields
from cmix._typing import Array, Real
from cmix.codes.code import Code, refuse_overflow
from cmix.codes.custom import ExponentialFamily
from cmix.codes.estimators import Estimator, lengths_by_totals
from cmix.codes.model import Model, OneParameter, check_field, checked_number
from cmix.codes.sequences import Sequences
from cmix.domains import COUNTS, POSITIVE, REALS


@dataclass(frozen=True, repr=False)
class Prequential(Code):
    """Codes each outcome with the member whose mean is (n0·x0 + Σ earlier statistics) / (n0 + i).

    Under a wrong model its redundancy is ½·c·ln n and not ½·ln n, which misleads `select`.

    Args:
        x0: The statistic of a fake first outcome, strictly inside the model's range of means.
            For `Categorical` it is a vector of probabilities. Each model of counts documents its
            default. For real outcomes no number suits every unit, so the default is the first
            outcome's statistic (where means are positive, the first that is not 0), and that
            outcome is coded by a law that all models share. If it may be tiny, give an `x0`.
        n0: How many outcomes the fake one counts for.
        skip: How many first outcomes only train the mean, and add nothing to the length.
        estimator: Your own estimate of the mean, in place of `x0` and `n0`. Either
            `estimator(n, total)`, which gets arrays of the number of earlier outcomes and of their
            statistics' sum; or the slower `estimator(past)`, which gets those statistics and
            returns one number. It is first asked after `skip` outcomes, so by default with none.
    """

    x0: float | Sequence[float] | Array | None = None
    n0: float = 1
    skip: int = 0
    _: KW_ONLY
    estimator: Callable[..., object] | None = None
    predicts = True

    def __post_init__(self) -> None:
        if callable(self.x0):
            raise TypeError("x0 must be a number; give your function as Prequential(estimator=…)")
        check_field(self, "n0", POSITIVE)
        check_field(self, "skip", COUNTS)
        if self.x0 is not None and np.ndim(self.x0):
            object.__setattr__(
                self, "x0", tuple(checked_number("x0", x, REALS) for x in np.ravel(self.x0))
            )
        elif self.x0 is not None:
            check_field(self, "x0", REALS)
        if self.own and (self.x0, self.n0) != (None, 1):
            raise ValueError("estimator takes the place of x0 and n0; leave those out")

    def __repr__(self) -> str:
        if self.own:
            return f"Prequential(estimator={self.own.name}, skip={self.skip})"
        return f"Prequential(x0={self.x0!r}, n0={self.n0!r}, skip={self.skip!r})"

    def _fields(self) -> Fields:
        return {k: v for k, v in super()._fields().items() if k != "estimator" or self.own}

    @cached_property
    def own(self) -> Estimator | None:
        """The user's estimator, if there is one."""
        return None if self.estimator is None else Estimator(self.estimator)

    def check(self, model: Model) -> None:
        if self.own and not isinstance(model, OneParameter):
            raise ValueError(f"estimator needs a model with one mean; for {model!r} use x0 and n0")
        model.checked_x0(self.x0)

    def needs_first(self, model: Model) -> bool:
        return self.x0 is None and not (self.own or model.outcomes.whole)

    def ignores_order(self, model: Model) -> bool:
        if self.own or isinstance(model, ExponentialFamily):
            return False
        return not isinstance(model, OneParameter) or model.outcomes.high == 1

    def excess(self, model: Model, size: Real, total: Real) -> Array:
        # For letters, the plug-in predicts just as a Dirichlet mixture does.
        x0 = model.checked_x0(self.x0)
        prior = self.n0 * x0 if np.ndim(x0) else (self.n0 * x0, self.n0 * (1 - x0))
        return model.conjugate_excess(size, total, prior)

    def prediction(self, model: Model, size: Real, total: Real) -> Real:
        """The mean that codes the outcome after `size` others with this total."""
        if self.own and isinstance(model, OneParameter):
            return self.own.of_totals(model, size, total)
        return (self.n0 * model.checked_x0(self.x0) + total) / (self.n0 + size)

    def lengths(self, model: Model, sequences: Sequences, uncoded: int) -> tuple[Array, Array]:
        if not isinstance(model, OneParameter) or self.ignores_order(model):
            return super().lengths(model, sequences, uncoded)
        stretches = model.stretch_sums(sequences)
        _, total, outside = stretches.sum(axis=1)
        refuse_overflow(possible := outside == 0, total)
        follows, outcomes = self.needs_first(model), sequences.outcomes
        x0 = model.first_mean(sequences) if follows else model.checked_x0(self.x0)
        if not (self.own or isinstance(model, ExponentialFamily)):
            return running_lengths(
                outcomes, *model.kernel, stretches, x0, self.n0, uncoded
            ), possible
        rows, lengths = slice(None) if possible.all() else possible, np.zeros(len(possible))
        fake = np.broadcast_to(self.n0 * x0, len(possible))[rows]

        def predict(size: Array, total: Array, row: Array) -> Array:
            return (fake[row] + total) / (self.n0 + size)

        if self.own:
            lengths[rows] = self.own.lengths(model, outcomes[rows], uncoded)
        else:
            lengths[rows] = lengths_by_totals(model, outcomes[rows], uncoded, predict)
        return lengths, possible
