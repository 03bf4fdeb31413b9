"""Normal means as a user would write them from the manual, in plain NumPy."""

import numpy as np

import cmix
from cmix.domains import POSITIVE, PROBABILITIES, REALS, Column
from cmix.pieces import Normal, Point


def log_normal(distance, variance):
    return -0.5 * (distance**2 / variance + np.log(2 * np.pi * variance))


class Means(cmix.Family):
    parameters = {"mean": REALS, "scale": POSITIVE}
    columns = {"y": Column(REALS), "se": Column(POSITIVE, default=1.0)}

    def log_likelihood(self, theta, rows):
        return log_normal(rows.y - theta.mean, theta.scale**2 + rows.se**2)

    def conditional(self, theta, rows):
        kept = theta.scale**2 / (theta.scale**2 + rows.se**2)
        return [Normal(theta.mean + kept * (rows.y - theta.mean), rows.se * np.sqrt(kept))]

    def draw(self, theta, size, rng, se):
        x = rng.normal(theta.mean, theta.scale, size)
        return x, rng.normal(x, se)


class SparseMeans(cmix.Family):
    parameters = {"scale": POSITIVE, "sparsity": PROBABILITIES}
    columns = Means.columns

    def log_joints(self, theta, rows):
        """Of the reading and a null X, and of the reading and another X."""
        return (
            np.log(theta.sparsity) + log_normal(rows.y, rows.se**2),
            np.log1p(-theta.sparsity) + log_normal(rows.y, theta.scale**2 + rows.se**2),
        )

    def log_likelihood(self, theta, rows):
        return np.logaddexp(*self.log_joints(theta, rows))

    def conditional(self, theta, rows):
        null, other = self.log_joints(theta, rows)
        share = np.exp(null - np.logaddexp(null, other))
        kept = theta.scale**2 / (theta.scale**2 + rows.se**2)
        return [Point(0.0, share), Normal(kept * rows.y, rows.se * np.sqrt(kept), 1 - share)]

    def draw(self, theta, size, rng, se):
        x = rng.normal(0, theta.scale, size) * (rng.random(size) >= theta.sparsity)
        return x, rng.normal(x, se)
