"""What all codes have in common, and the simplest of them."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmix._stored import Stored
from cmix._typing import Array, Real
from cmix.codes.model import Model, Singular
from cmix.codes.sequences import Sequences


class Code(Stored):
    """A way to give each sequence a length, given a model. Codes are immutable values."""

    skip: int = 0  # first outcomes that the user wants left out
    predicts: ClassVar[bool] = False  # whether it has a length for outcomes given earlier ones

    def check(self, model: Model) -> None:
        """Refuses a model for which this code does not exist."""

    def needs_first(self, model: Model) -> bool:
        """Whether the code can start only once it has seen an outcome."""
        return False

    def uncoded(self, model: Model) -> int:
        """How many first outcomes the code itself gives no length."""
        return max(self.skip, int(self.needs_first(model)))

    def among_peers(self) -> "Code":
        """The form of this code by which models compete when all of them have it."""
        return self

    def ignores_order(self, model: Model) -> bool:
        """Whether `excess` exists."""
        return True

    def is_cheap(self, model: Model) -> bool:
        """Whether `excess` is a formula that holds for every total."""
        return self.ignores_order(model)

    def excess(self, model: Model, size: Real, total: Real) -> Array:
        """The length of all outcomes, less their shortest under any member; `size` ≥ 1."""
        raise NotImplementedError

    def head_excess(self, model: Model, size: Real, total: Real) -> Array:
        """The same for first outcomes that are then left out."""
        return self.excess(model, size, total)

    def kinks(self, model: Model) -> Array:
        """The averages at which `excess` is not smooth."""
        return np.empty(0)

    def lengths(self, model: Model, sequences: Sequences, uncoded: int) -> tuple[Array, Array]:
        """The lengths of all but the first `uncoded` outcomes, and where these are possible."""
        size, total, shortest, possible = model.summarise(sequences)
        coded = possible & (size > uncoded)
        refuse_overflow(coded, total)
        rows = slice(None) if coded.all() else np.flatnonzero(coded)
        lengths = np.zeros(len(size))
        try:
            lengths[rows] = shortest[rows] + self.excess(model, size[rows], total[rows])
            if uncoded:
                head = model.summarise(sequences.head(uncoded))
                excess = self.head_excess(model, head.size[rows], head.total[rows])
                # If the prior rules out the head, the whole stays infinite.
                lengths[rows] -= np.where(excess == np.inf, 0, head.shortest[rows] + excess)
        except Singular as error:
            coded[rows] = error.where
            error.where = coded
            raise
        return lengths, possible


@dataclass(frozen=True)
class BIC(Code):
    """The shortest length under any member, plus ½ ln n for each parameter.

    This is a criterion and not a true code: it drops the constant that tells models apart.
    """

    def excess(self, model: Model, size: Real, total: Real) -> Array:
        model.require_maximum(total)
        return 0.5 * model.dimension * np.log(size)


def laplace_term(model: Model, size: Real) -> Array:
    """½ ln(n / 2π) for each parameter, which every asymptotic length starts from."""
    return 0.5 * model.dimension * np.log(size / math.tau)


def refuse_overflow(possible: Array, total: Array) -> None:
    """Raises if the total of a possible sequence is too large for a float."""
    if total.ndim == 1 and (overflows := possible & ~np.isfinite(total)).any():
        raise Singular("the outcomes' statistics add up to over 1e308; rescale them", overflows)


def check_pair(model: Model, code: Code) -> None:
    """Refuses anything but a model, and a code that exists for it."""
    for name, value, kind, example in [
        ("model", model, Model, "codes.Poisson()"),
        ("code", code, Code, "codes.Bayes()"),
    ]:
        if not isinstance(value, kind):
            is_class = isinstance(value, type) and issubclass(value, kind)
            mend = f"call it, as in {example}" if is_class else f"give one such as {example}"
            raise TypeError(f"{value!r} is not a {name}; {mend}")
    model.check()
    code.check(model)
