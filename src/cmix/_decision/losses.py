"""Losses: each turns a law of X into its best estimate, and scores any other."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cmix._data.containers import as_numbers
from cmix._data.outputs import narrowest_for
from cmix._decision.laws import Kind, Law
from cmix._stored import Stored
from cmix._typing import Array, DType, Real
from cmix.families.base import Family


class Loss(Stored):
    """What step 3 needs to know of a loss."""

    kind: ClassVar[Kind] = "root"

    def __call__(self, estimate: Real, x: Real) -> Array:
        """The loss of estimating `x` by `estimate`."""
        raise NotImplementedError

    def decide(self, law: Law) -> Array:
        """The estimates of least risk."""
        raise NotImplementedError

    def risk(self, law: Law, estimate: Array) -> Array:
        """The expected loss of each estimate."""
        return law.discrete(self).expect(self, estimate)

    def dtype(self, family: Family, reading: DType) -> DType:
        """The estimates' dtype, for readings of the given one."""
        return family.clean_dtype(reading)


@dataclass(frozen=True, repr=False)
class Squared(Loss):
    kind: ClassVar[Kind] = "mean"

    def __call__(self, estimate: Real, x: Real) -> Array:
        return np.subtract(estimate, x, dtype=float) ** 2

    def decide(self, law: Law) -> Array:
        return law.mean()

    def risk(self, law: Law, estimate: Array) -> Array:
        return law.std() ** 2 + (law.mean() - estimate) ** 2

    def dtype(self, family: Family, reading: DType) -> DType:
        return np.dtype(float)

    def __repr__(self) -> str:
        return "'squared'"


@dataclass(frozen=True, repr=False)
class Absolute(Loss):
    def __call__(self, estimate: Real, x: Real) -> Array:
        return np.abs(np.subtract(estimate, x, dtype=float))

    def decide(self, law: Law) -> Array:
        return law.quantile(0.5)

    def risk(self, law: Law, estimate: Array) -> Array:
        return 2 * Pinball(0.5).risk(law, estimate)

    def __repr__(self) -> str:
        return "'absolute'"


@dataclass(frozen=True, repr=False)
class ZeroOne(Loss):
    def __call__(self, estimate: Real, x: Real) -> Array:
        return 1.0 * np.not_equal(estimate, x)

    def decide(self, law: Law) -> Array:
        return law.discrete(self).mode()

    def __repr__(self) -> str:
        return "'zero_one'"


@dataclass(frozen=True)
class Pinball(Loss):
    """The loss whose best estimate is the q-quantile.

    An estimate that is too low costs `q` per unit, and one that is too high costs 1 − `q`.
    """

    q: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "q", check_level("q", self.q))

    def __call__(self, estimate: Real, x: Real) -> Array:
        error = np.subtract(x, estimate, dtype=float)
        return np.maximum(self.q * error, (self.q - 1) * error)

    def decide(self, law: Law) -> Array:
        return law.quantile(self.q)

    def risk(self, law: Law, estimate: Array) -> Array:
        return law.shortfall(estimate) + self.q * (law.mean() - estimate)


@dataclass(frozen=True)
class TruncatedAbsolute(Loss):
    """The absolute error, counted only up to `limit`."""

    limit: float

    def __post_init__(self) -> None:
        if not (_is_number(self.limit) and 0 < self.limit < math.inf):
            raise ValueError(f"limit must be a finite number above 0, not {self.limit!r}")

    def __call__(self, estimate: Real, x: Real) -> Array:
        return np.minimum(Absolute()(estimate, x), self.limit)

    def decide(self, law: Law) -> Array:
        return law.truncated(self.limit)

    def risk(self, law: Law, estimate: Array) -> Array:
        outer = law.shortfall(estimate + self.limit) + law.shortfall(estimate - self.limit)
        return self.limit - outer + 2 * law.shortfall(estimate)


class Matrix(Loss):
    """`matrix[estimate, x]`, where x is a place in X's alphabet and the estimate is a row."""

    def __init__(self, matrix: object) -> None:
        try:
            self.matrix = as_numbers("loss", matrix).astype(float)
        except (TypeError, ValueError):
            raise TypeError(f"loss must be {_KINDS}, not {matrix!r}") from None
        if self.matrix.ndim != 2 or not self.matrix.size:
            raise ValueError(f"loss has shape {self.matrix.shape}; give {_KINDS}")
        if not self.matrix.min() > -math.inf:
            bad = np.argwhere(~(self.matrix > -math.inf))
            value = self.matrix[*bad[0]]
            raise ValueError(f"loss{bad[0].tolist()} is {value}; give a number or +inf")

    def __call__(self, estimate: Real, x: Real) -> Array:
        # Tables are padded with values of no mass, which may lie past the last column.
        column = np.minimum(np.asarray(x, np.intp), self.matrix.shape[1] - 1)
        return self.matrix[np.nan_to_num(estimate).astype(np.intp), column]

    def decide(self, law: Law) -> Array:
        return law.discrete(self).best_row(self.matrix)

    def risk(self, law: Law, estimate: Array) -> Array:
        return law.discrete(self).expect(self, estimate, index=True)

    def dtype(self, family: Family, reading: DType) -> DType:
        return narrowest_for(len(self.matrix) - 1, reading)

    def __repr__(self) -> str:
        return f"<array of shape {self.matrix.shape}>"


@dataclass(frozen=True, repr=False)
class Function(Loss):
    """A vectorised callable `function(estimate, x)`, minimised over the range of X."""

    function: Callable[[Array, Array], Array]

    def __call__(self, estimate: Real, x: Real) -> Array:
        estimate = np.nan_to_num(estimate)
        like_x = estimate.astype(np.asarray(x).dtype)
        estimate = like_x if np.array_equal(like_x, estimate) else estimate
        return self.function(*np.broadcast_arrays(estimate, x))

    def decide(self, law: Law) -> Array:
        return law.best_value(self.function)

    def risk(self, law: Law, estimate: Array) -> Array:
        return law.risk(self, estimate)

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", repr(self.function))


NAMED: dict[str, Loss] = {"squared": Squared(), "absolute": Absolute(), "zero_one": ZeroOne()}
_KINDS = (
    '"squared", "absolute", "zero_one", cmix.TruncatedAbsolute(limit), cmix.Pinball(q), '
    "an array loss[estimate, x] or a callable loss(estimate, x)"
)


def as_loss(loss: object, family: Family) -> Loss:
    """The loss that a user means; None is the family's default."""
    if loss is None:
        loss = family.default_loss
    if isinstance(loss, str):
        if loss in NAMED:
            return NAMED[loss]
        if loss == "self_information":
            raise ValueError(
                'loss="self_information" scores a whole law, not an estimate; '
                "use fit.self_information(x, y) or cmix.regret"
            )
        raise ValueError(f"loss={loss!r} is unknown; give {_KINDS}")
    if isinstance(loss, Loss):
        return loss
    if isinstance(loss, type):
        raise TypeError(f"loss is the class {loss.__name__}; call it, as in cmix.Pinball(0.9)")
    return Function(loss) if callable(loss) else Matrix(loss)


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and np.ndim(value) == 0


def check_level(name: str, value: Any) -> float:
    """Checks a probability that must be neither 0 nor 1."""
    if not (_is_number(value) and 0 < value < 1):
        raise ValueError(f"{name} must be a number strictly between 0 and 1, not {value!r}")
    return float(value)
