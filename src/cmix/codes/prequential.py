"""The plug-in code, which predicts each outcome by the member that best fits the past."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmix._core.code_lengths import running_lengths
from cmix._typing import Array, Real
from cmix.codes.code import Code, refuse_overflow
from cmix.codes.model import Model, OneParameter, check_field, checked_number
from cmix.codes.sequences import Sequences
from cmix.domains import COUNTS, POSITIVE, REALS


@dataclass(frozen=True)
class Prequential(Code):
    """Codes each outcome with the member whose mean is (n0·x0 + Σ earlier statistics) / (n0 + i).

    Under a wrong model its redundancy is ½·c·ln n and not ½·ln n, which misleads `select`.

    Args:
        x0: The statistic of a fake first outcome, strictly inside the model's range of means.
            For `Categorical` it is a vector of probabilities. Each model of counts documents its
            default. For real outcomes no number suits every unit, so the default is the first
            outcome's statistic, and that outcome is coded by a law that all models share.
        n0: How many outcomes the fake one counts for.
        skip: How many first outcomes only train the mean, and add nothing to the length.
    """

    x0: float | Sequence[float] | Array | None = None
    n0: float = 1
    skip: int = 0
    predicts = True

    def __post_init__(self) -> None:
        check_field(self, "n0", POSITIVE)
        check_field(self, "skip", COUNTS)
        if self.x0 is not None and np.ndim(self.x0):
            object.__setattr__(
                self, "x0", tuple(checked_number("x0", x, REALS) for x in np.ravel(self.x0))
            )
        elif self.x0 is not None:
            check_field(self, "x0", REALS)

    def check(self, model: Model) -> None:
        model.checked_x0(self.x0)

    def needs_first(self, model: Model) -> bool:
        return self.x0 is None and not model.outcomes.whole

    def ignores_order(self, model: Model) -> bool:
        return not isinstance(model, OneParameter) or model.outcomes.high == 1

    def excess(self, model: Model, size: Real, total: Real) -> Array:
        # For letters, the plug-in predicts just as a Dirichlet mixture does.
        x0 = model.checked_x0(self.x0)
        prior = self.n0 * x0 if np.ndim(x0) else (self.n0 * x0, self.n0 * (1 - x0))
        return model.conjugate_excess(size, total, prior)

    def prediction(self, model: Model, size: Real, total: Real) -> Real:
        """The mean that codes the outcome after `size` others with this total."""
        return (self.n0 * model.checked_x0(self.x0) + total) / (self.n0 + size)

    def lengths(self, model: Model, sequences: Sequences, uncoded: int) -> tuple[Array, Array]:
        if not isinstance(model, OneParameter) or self.ignores_order(model):
            return super().lengths(model, sequences, uncoded)
        stretches = model.stretch_sums(sequences)
        _, total, outside = stretches.sum(axis=1)
        refuse_overflow(outside == 0, total)
        follows = self.needs_first(model)
        x0 = model.first_mean(sequences) if follows else model.checked_x0(self.x0)
        lengths = running_lengths(
            sequences.outcomes, *model.kernel, stretches, x0, self.n0, uncoded
        )
        return lengths, outside == 0
