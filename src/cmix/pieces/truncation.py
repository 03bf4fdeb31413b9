"""Pieces whose moments come from a finite stretch of a law that may have heavy tails."""

from cmix._typing import Real


class Truncated:
    """`mean` and `std` are always finite, so that searches and error scales can rest on them."""

    def beyond(self) -> tuple[Real, Real]:
        """What they leave out: 0 or ±inf for the mean, and for the sd a part in quadrature.

        Where both tails diverge, as Cauchy's do, the mean stays the principal value.
        """
        raise NotImplementedError
