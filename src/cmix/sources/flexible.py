"""A source of any shape."""

import math
from numbers import Real as Number

from cmix._typing import Array, Generator, Shape, Theta
from cmix.domains import Domain
from cmix.sources.base import Source


class Flexible(Source):
    """X has any law, whose shape is learnt from the readings.

    The law is a mixture of about a hundred components, placed by the readings, and results average
    over their weights. The channel's parameters must be known.

    Args:
        null: A value that X takes exactly, with an unknown probability.
        unimodal: Whether to keep the law symmetric about one centre, which is any `null`. For
            rates that is roughly so on the scale of logarithms, and for proportions of logits.
    """

    engine = "flexible"
    parameters = {}
    support = Domain(math.inf, -math.inf, "whatever the channel accepts")  # so it lies in any

    def __init__(self, null: float | None = None, unimodal: bool = False) -> None:
        finite = isinstance(null, Number) and not isinstance(null, bool) and math.isfinite(null)
        if not (null is None or finite):
            raise ValueError(f"null must be a finite number or None, not {null!r}")
        if isinstance(unimodal, str) or unimodal not in (True, False):
            raise TypeError(f"unimodal must be True or False, not {unimodal!r}")
        self.null, self.unimodal = None if null is None else float(null), bool(unimodal)
        super().__init__()

    def draw(self, theta: Theta, size: Shape, rng: Generator) -> Array:
        raise ValueError(
            "a Flexible source has no law until it is fitted; draw from fit.source(), or name a "
            "source such as sources.Normal(0, 1)"
        )

    def _arguments(self) -> dict[str, object]:
        null = {} if self.null is None else {"null": self.null}
        return null | ({"unimodal": True} if self.unimodal else {})
