"""X's law under one member, with the statistics that the losses and the posterior ask for."""

import math

import numpy as np
from scipy import special as sp


class Continuous:
    """X's law under one member. Subclasses give mean, var, cdf, pdf, ppf and draw."""

    lowest, highest = -math.inf, math.inf

    def std(self):
        return np.sqrt(self.var)

    def newton(self, x, excess):
        for _ in range(20):
            step = excess(x)
            x = np.clip(x - step, (x + self.lowest) / 2, (x + self.highest) / 2)
            if np.max(step * step / self.var) < 1e-4:  # the next would be under 1e-4 sd
                break
        return x

    def truncated(self, limit):
        def step(x):
            slope, bend = (2 * f(x) - f(x - limit) - f(x + limit) for f in (self.cdf, self.pdf))
            return slope / bend

        return self.newton(self.near_best(limit), step)


class Normal(Continuous):
    def __init__(self, mean, var):
        self.mean, self.var, self.sd = mean, var, np.sqrt(var)

    def cdf(self, x):
        return sp.ndtr((x - self.mean) / self.sd)

    def pdf(self, x):
        return np.exp(-0.5 * (x - self.mean) ** 2 / self.var) / (self.sd * math.sqrt(math.tau))

    def ppf(self, q):
        return self.mean + self.sd * sp.ndtri(q)

    def truncated(self, limit):
        return self.mean

    def draw(self, size, rng):
        return self.mean + self.sd * rng.standard_normal(size)


class Gamma(Continuous):
    lowest = 0

    def __init__(self, shape, y, rate):
        self.shapes, self.y, self.rate = shape + np.arange(y.max() + 1), y, rate
        self.shape = shape + y
        self.mean = self.shape / rate
        self.var = self.mean / rate

    def cdf(self, x):
        return sp.gammainc(self.shape, np.maximum(x, 0) * self.rate)

    def pdf(self, x):
        z = np.maximum(x * self.rate, 1e-300)
        logs = (self.shape - 1) * np.log(z) - z - sp.gammaln(self.shapes)[..., self.y]
        return self.rate * np.exp(logs)

    def ppf(self, q):
        return sp.gammaincinv(self.shapes, q)[..., self.y] / self.rate

    def near_best(self, limit):
        return self.mean - (1 / 3 + 2 / 3 / (1 + limit**2 / self.var / 4)) / self.rate

    def draw(self, size, rng):
        return rng.standard_gamma(self.shape, size) / self.rate


class Gammas(Continuous):
    """Gamma laws of the shapes `shape` + j, mixed by `shares`, (J, rows)."""

    lowest = 0

    def __init__(self, shape, shares, rate):
        self.parts = Gamma(shape, np.arange(len(shares))[:, None], rate)
        self.shares = shares
        self.mean = self.average(self.parts.mean)
        self.var = self.average(self.parts.var + self.parts.mean**2) - self.mean**2

    def average(self, terms):
        return np.einsum("jt,jt->t", self.shares, terms)

    def cdf(self, x):
        return self.average(self.parts.cdf(x))

    def pdf(self, x):
        return self.average(self.parts.pdf(x))

    def ppf(self, q):
        start = sp.gammaincinv(self.mean**2 / self.var, q) * self.var / self.mean
        return self.newton(start, lambda x: (self.cdf(x) - q) / self.pdf(x))

    def near_best(self, limit):
        return self.mean - 2 / 3 * self.var / self.mean


class Beta(Continuous):
    lowest, highest = 0, 1

    def __init__(self, a, b):
        self.a, self.b, self.mean = a, b, a / (a + b)
        self.var = self.mean * (1 - self.mean) / (a + b + 1)

    def cdf(self, x):
        return sp.betainc(self.a, self.b, np.clip(x, 0, 1))

    def pdf(self, x):
        x, a, b = np.clip(x, 1e-300, 1 - 1e-16), self.a, self.b
        return np.exp((a - 1) * np.log(x) + (b - 1) * np.log1p(-x) - sp.betaln(a, b))

    def ppf(self, q):
        return sp.betaincinv(self.a, self.b, q)

    def near_best(self, limit):
        return (self.a - 2 / 3) / (self.a + self.b - 4 / 3)

    def draw(self, size, rng):
        return rng.beta(self.a, self.b, size)


class Spiked(Continuous):
    """A normal slab, or else exactly `at`."""

    def __init__(self, at, share, slab):
        self.at, self.share, self.slab = at, share, slab
        self.mean = at + share * (slab.mean - at)

    @property
    def var(self):
        return self.share * (self.slab.var + (1 - self.share) * (self.slab.mean - self.at) ** 2)

    def cdf(self, x):
        return self.share * self.slab.cdf(x) + (1 - self.share) * (x >= self.at)

    def null_probability(self):
        return 1 - self.share

    def lfsr(self):
        return 1 - self.share * sp.ndtr(abs(self.slab.mean - self.at) / self.slab.sd)

    def discoveries(self, fdr):
        null = self.null_probability()
        ranked = np.sort(null)
        return null <= ranked[np.count_nonzero(np.cumsum(ranked - fdr) <= 0) - 1]

    def ppf(self, q):
        below = q < self.share * self.slab.cdf(self.at)
        level = np.where(below, q, q - 1 + self.share) / self.share
        x = self.slab.ppf(level.clip(0, 1))
        return np.where(below, x, np.maximum(x, self.at))

    def truncated(self, limit):
        """The null, the slab's centre, or a dip of the risk within `limit` of the null."""
        side, odds = np.sign(self.slab.mean - self.at), 1 / self.share - 1
        slab = Normal(abs(self.slab.mean - self.at), self.slab.var)

        def bent(f, x):
            return 2 * f(x) - f(x - limit) - f(x + limit)

        def risk(x):
            area = bent(lambda x: (x - slab.mean) * slab.cdf(x) + slab.var * slab.pdf(x), x)
            return area + odds * np.minimum(x, limit)

        places = [np.zeros_like(odds), slab.mean]
        # Elsewhere the null pulls harder than the slab can.
        close = np.flatnonzero((odds < 0.25 * limit**2 / slab.var) & (slab.mean < 2 * limit))
        near, x = Normal(slab.mean[close], slab.var[close]), slab.mean[close]
        for _ in range(4):
            step = (bent(near.cdf, x) + odds[close]) / abs(bent(near.pdf, x))
            x = np.maximum(x - step, 0)
        places.append(slab.mean.copy())
        places[2][close] = x
        return self.at + side * np.choose(np.argmin([risk(x) for x in places], axis=0), places)

    def draw(self, size, rng):
        return np.where(rng.random(size) < self.share, self.slab.draw(size, rng), self.at)


class TwoValues:
    def __init__(self, low, high, share):
        self.low, self.high, self.share = low, high, share
        self.mean = low + (high - low) * share

    def std(self):
        return (self.high - self.low) * np.sqrt(self.share * (1 - self.share))

    def cdf(self, x):
        return (1 - self.share) * (x >= self.low) + self.share * (x >= self.high)

    def pmf(self, x):
        return self.share if x == self.high else (1 - self.share) * (x == self.low)

    def ppf(self, q):
        return np.where(self.share > 1 - q, self.high, self.low)

    def truncated(self, limit):
        return self.ppf(0.5)

    def draw(self, size, rng):
        return np.where(rng.random(size) < self.share, self.high, self.low)
