"""The certificate of the nonparametric maximum likelihood estimate."""

from collections.abc import Iterator

import numpy as np

from cmix._data.summaries import Summary, pick
from cmix._mixture.flexible.components import Components
from cmix._typing import Array


def likelihood_gap(components: Components, totals: Array, summary: Summary, tol: float) -> float:
    """A bound on how far one sequence's log-likelihood at these weights lies below its maximum.

    With the fitted densities f, any positive v give one, by Jensen's inequality:
    T · ln max_k(Σ v · L_k / f / T) − Σ ln v. It takes v = 1, or the v of a Newton step if better.
    """
    size, used = summary.size.item(), totals > 0
    if not size:
        return 0.0
    weights = totals[used] / totals.sum()

    def ratios() -> Iterator[tuple[Array, Array]]:
        for _, some in components.blocks({**summary.rows, "counts": summary.counts}):
            counts = summary.counts[0, some]
            likelihood = components.likelihood(pick(summary.rows, slice(1), some))[0][:, used]
            found = likelihood / (likelihood @ weights)[:, None]
            yield counts, np.broadcast_to(found, (counts.size, weights.size))

    slopes, curvature = np.zeros(weights.size), np.zeros((weights.size, weights.size))
    for counts, block in ratios():
        slopes += counts @ block
        curvature += (block.T * counts) @ block
    step = _newton_step(weights, slopes - size, curvature, tol)
    moved, logs = np.zeros(weights.size), 0.0
    for counts, block in ratios():
        v = np.maximum(1 - block @ step, 0.5)
        moved += (counts * v) @ block
        logs += counts @ np.log(v)
    bounds = size * np.log(slopes.max() / size), size * np.log(moved.max() / size) - logs
    return max(float(np.fmin(*bounds)), 0.0)


def _newton_step(weights: Array, gradient: Array, curvature: Array, tol: float) -> Array:
    """About the maximum of the quadratic model among positive weights, by an interior point."""
    moved, slack = weights + 1e-2 / weights.size, np.maximum(-gradient, 1)
    for _ in range(60):
        target = 0.2 * (moved @ slack) / moved.size
        residual = gradient - curvature @ (moved - weights) + target / moved
        step = np.linalg.solve(curvature + np.diag(slack / moved), residual) / moved
        change = target / (moved * slack) - 1 - step
        length = 0.95 / max(-step.min(), -change.min(), 0.95)
        moved, slack = moved * (1 + length * step), slack * (1 + length * change)
        if moved @ slack < tol / 10:
            break
    return moved - weights
