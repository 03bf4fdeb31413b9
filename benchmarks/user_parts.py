"""A source and a channel as a user would write them from the manual, in plain NumPy."""

import numpy as np

from cmix.channels import Channel
from cmix.domains import POSITIVE, REALS, Column
from cmix.sources import Source


def log_logistic(distance, scale):
    z = np.abs(distance) / scale
    return -z - 2 * np.log1p(np.exp(-z)) - np.log(scale)


class Logistic(Source):
    parameters = {"mean": REALS, "scale": POSITIVE}
    support = REALS

    def log_density(self, theta, x):
        return log_logistic(x - theta.mean, theta.scale)

    def draw(self, theta, size, rng):
        return rng.logistic(theta.mean, theta.scale, size)


class LogisticNoise(Channel):
    parameters = {}
    columns = {"y": Column(REALS), "se": Column(POSITIVE, default=1.0)}
    accepts = REALS

    def log_likelihood(self, theta, rows, x):
        return log_logistic(rows.y - x, rows.se)

    def draw(self, theta, x, rng, se):
        return rng.logistic(x, se)
