"""What a set of laws of the reading, given X, must say about itself."""

from collections.abc import Collection, Mapping
from types import SimpleNamespace

import numpy as np

from cmix._data.moments import sample_of
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors import UNKNOWN, typical_value
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value, check_columns_declared
from cmix._typing import Array, Generator, Real, Rows, Theta
from cmix.channels._anchors import anchor_of, likely_values
from cmix.channels._noise_law import WithNoiseLaw
from cmix.domains import (
    Column,
    Domain,
)


class Channel(WithNoiseLaw):
    """A set of laws of the reading, given the clean value X.

    A subclass declares `parameters`, `columns` and `accepts`, and writes `log_likelihood` and
    `draw`. In those, `theta.name` is a parameter and `rows.name` a column; all are arrays or NumPy
    scalars that broadcast against `x`. The other methods are optional.

    Attributes:
        parameters: Each parameter's name and domain.
        columns: The reading `y` and any per-position data.
        accepts: The domain of X.
    """

    parameters: Mapping[str, Domain] = {}
    columns: Mapping[str, Column]
    accepts: Domain
    _rests_on = dict.fromkeys(("is_exact", "likelihood_bound"), ("log_likelihood",))

    def __init__(self, /, **values: Value) -> None:
        if not isinstance(getattr(self, "accepts", None), Domain):
            raise TypeError(
                f"{type(self).__name__}.accepts must be a domain from cmix.domains, such as REALS"
            )
        super().__init__(**values)
        check_columns_declared(self)

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        """ln P_θ(y | x); −inf where x rules y out, and never NaN."""
        raise NotImplementedError(f"{type(self).__name__} must define log_likelihood")

    def draw(self, theta: Theta, x: Array, rng: Generator, **per_position: Array) -> Array:
        """One reading of each x."""
        raise NotImplementedError(f"{type(self).__name__} must define draw")

    def for_data(self, names: Collection[str]) -> "Channel":
        """The channel that serves a call in which these kinds of per-position data are given."""
        return self

    def rough(self, rows: Rows) -> tuple[Array, Array] | None:
        """A raw estimate of each X, and its standard error: inf if the reading says nothing."""
        return None

    def is_exact(self, theta: Theta, rows: Rows) -> Array | bool:
        """Where the reading is X itself."""
        return False

    def default_priors(self, summary: Summary, anchor: Anchor) -> Mapping[str, Value]:
        """Weak priors for the parameters that are UNKNOWN."""
        return {}

    def likelihood_bound(self, rows: Rows, box: Box) -> Real | None:
        """An upper bound on each row's `log_likelihood`, over all x and a box of θ; or None."""
        return 0.0 if self.columns["y"].domain.whole else None

    def anchor(self, summary: Summary, centre: float | None, sparse: bool) -> Anchor:
        """Rough sizes of X, about a `centre` if that is known. If `sparse`, X may tie."""
        rough = self.rough(SimpleNamespace(**summary.rows))
        if rough is None:
            summary = sample_of(summary, 256)
            typical = {n: 1.0 if p is UNKNOWN else typical_value(p) for n, p in self.priors.items()}
            theta = SimpleNamespace(**self.known, **typical)
            rows = SimpleNamespace(**summary.rows)
            rough = likely_values(lambda x: self.log_likelihood(theta, rows, x), self.accepts)
        y, se = (np.broadcast_to(column, summary.counts.shape).astype(float) for column in rough)
        return anchor_of(Summary({"y": y, "se": se}, summary.counts), centre, sparse, 1.0)
