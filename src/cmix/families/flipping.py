"""An infinite family on which the plug-in fails: Example 2 of the denoising paper."""

import math
from collections.abc import Mapping

import numpy as np

from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._lazy import scipy_special
from cmix._priors.discrete import Lattice, Tail, Window
from cmix._typing import Array, Theta
from cmix.domains import COUNTS, Domain
from cmix.families.finite import Tabulated


class HalvingAfterZero(Lattice):
    """The weight w0 on 0, and (1 − w0)·2^−θ on θ = 1, 2, …"""

    w0: float

    def __init__(self, w0: float) -> None:
        self._set(w0=w0, origin=0.0, unit=1.0, low=0, high=math.inf, size=math.inf)

    def window(self, reach: int) -> Window:
        values = np.arange(reach + 1)
        log_weights = math.log1p(-self.w0) - values * math.log(2)
        tail = Tail(reach + 1, math.inf, log_weights[-1])
        log_weights[0] = math.log(self.w0)
        return Window(values, log_weights, (tail,))

    def _identity(self) -> tuple[float]:
        return (self.w0,)


def _bias(theta: Array) -> Array:
    """P(Y = 0) − ½."""
    return np.where(theta == 0, 0, np.where(theta % 2, 1, -1) / (2.0 + theta))


class Flipping(Tabulated):
    """Member 0 copies a fair bit. Member θ ≥ 1 flips one with P(X = 0) = ½ + (−1)^θ / (2 + θ)."""

    parameters = {"theta": Domain(0, math.inf, COUNTS.noun, whole=True)}
    settings = ("w0",)

    def __init__(self, w0: float) -> None:
        self.w0 = w0
        super().__init__((2, 2), theta=HalvingAfterZero(w0))

    def joint_tables(self, theta: Theta) -> tuple[Array, Array]:
        index = np.ravel(theta.theta)
        tables = np.zeros((index.size, 2, 2))
        tables[:, 1, 0], tables[:, 0, 1] = 0.5 + _bias(index), 0.5 - _bias(index)
        tables[index == 0] = np.eye(2) / 2
        return tables, np.arange(index.size).reshape(np.shape(theta.theta))

    def likelihood_bound(self, summary: Summary, box: Box) -> Array:
        zeros, ones = _zeros_and_ones(summary)
        widest = 1 / (2 + max(box["theta"][0], 1))
        bias = np.clip(zeros / np.maximum(zeros + ones, 1) - 0.5, -widest, widest)
        return (zeros * np.log(0.5 + bias) + ones * np.log(0.5 - bias))[:, 0]

    def rivals(self, summary: Summary) -> tuple[()]:
        return ()  # no two members have the same bias

    def maximise(self, summary: Summary) -> Mapping[str, Array] | None:
        if not self.priors:
            return None
        zeros, ones = _zeros_and_ones(summary)
        seen = (zeros - ones) / np.maximum(2 * (zeros + ones), 1)
        # The members on the side of ½ that was seen all have one parity; two bracket it.
        parity = 1.0 * (seen > 0)
        ideal = 1 / np.where(seen == 0, 1, np.abs(seen)) - 2
        below = 2 * np.floor((ideal - parity) / 2) + parity
        pair = np.maximum(below + np.array([0, 2]), 2 - parity)
        gap = seen - _bias(pair)
        divergence = scipy_special.xlog1py(0.5 + seen, gap / (0.5 + _bias(pair)))
        divergence += scipy_special.xlog1py(0.5 - seen, -gap / (0.5 - _bias(pair)))
        best = np.take_along_axis(pair, divergence.argmin(axis=1)[:, None], axis=1)
        return {"theta": np.where(seen == 0, 0, best).astype(np.int64)}

    def __repr__(self) -> str:
        given = "" if self.priors else f".given(theta={int(self.theta)})"
        return f"example2({self.w0}){given}"


def _zeros_and_ones(summary: Summary) -> tuple[Array, Array]:
    return summary.size - summary.total, summary.total
