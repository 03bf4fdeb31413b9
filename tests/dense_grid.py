"""Posteriors by brute force, with scipy's laws alone: Gauss–Legendre panels on a product grid.

A model maps parameters `p` of shape (K, 1) and columns of shape (R,) to the joint law of reading
and clean value, as a list of (log P(part, y), law of X given the part and y).
"""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats

_ENDS = np.array([1e-9, 1e-6, 1e-4, 3e-3, 0.03])


class Atom:
    def __init__(self, at):
        self.at = at

    def mean(self):
        return self.at

    def var(self):
        return 0

    def cdf(self, x):
        return self.at <= x


def normal_means(p, y, se):
    noise, total = p.noise * se, np.hypot(p.noise * se, p.scale)
    share = (p.scale / total) ** 2
    slab = stats.norm(p.mean + share * (y - p.mean), np.sqrt(share) * noise)
    parts = [(np.log1p(-p.sparsity) + stats.norm.logpdf(y, p.mean, total), slab)]
    if np.any(p.sparsity):
        parts.append((np.log(p.sparsity) + stats.norm.logpdf(y, p.mean, noise), Atom(p.mean)))
    return parts


def gamma_poisson(p, y, exposure):
    rate, stray = p.shape / p.mean, p.background * exposure
    parts = []
    if np.any(p.sparsity):
        parts.append((np.log(p.sparsity) + stats.poisson.logpmf(y, stray), Atom(0)))
    for extra in range(int(y.max()) + 1 if np.any(stray) else 1):
        own = np.maximum(y - extra, 0)
        log_mass = stats.nbinom.logpmf(y - extra, p.shape, rate / (rate + exposure))
        log_mass += np.log1p(-p.sparsity) + stats.poisson.logpmf(extra, stray)
        parts.append((log_mass, stats.gamma(p.shape + own, scale=1 / (rate + exposure))))
    return parts


def beta_binomial(p, y, trials):
    a, b = p.mean * p.concentration, (1 - p.mean) * p.concentration

    def log_rising(start, length):  # scipy's betabinom loses its digits at large concentrations
        sums = np.log(start + np.arange(trials.max())).cumsum(axis=1)
        return np.pad(sums, [(0, 0), (1, 0)])[:, length.astype(int)]

    log_mass = log_rising(a, y) + log_rising(b, trials - y) - log_rising(a + b, trials)
    return [(log_mass + np.log(special.comb(trials, y)), stats.beta(a + y, b + (trials - y)))]


def poisson_background(p, y):
    total = p.signal + p.background
    return [(stats.poisson.logpmf(y, total), stats.binom(y.astype(int), p.signal / total))]


class Grid:
    """`priors` holds numbers and frozen laws; `cuts` puts panels' edges at values of each."""

    def __init__(self, model, priors, columns, cuts, order=8):
        self.model, self.priors = model, priors
        self.laws = {name: law for name, law in priors.items() if hasattr(law, "ppf")}
        rows, self.counts = np.unique(list(columns.values()), axis=1, return_counts=True)
        self.rows = dict(zip(columns, rows, strict=True))
        edges = dict.fromkeys(self.laws, np.linspace(0, 1, 7))
        for _ in range(4):  # zooms in on the mass, in the priors' quantiles
            self._weigh(edges, 2)
            edges = {name: self._zoomed(name, edges[name]) for name in edges}
        for name, cut in edges.items():  # a tail that reaches an end is a power law there
            ends = np.r_[_ENDS, 1 - _ENDS]
            edges[name] = np.union1d(
                cut, ends[(cut[2] < 1e-3) & (ends < 0.5) | (cut[-3] > 0.999) & (ends > 0.5)]
            )
        for name, values in cuts.items():
            edges[name] = np.union1d(edges[name], self.laws[name].cdf(values))
        self._weigh(edges, order)

    def _zoomed(self, name, edges):
        panel = np.searchsorted(edges, self.levels[name]) - 1
        mass = np.bincount(panel, self.weights, len(edges) - 1) + 1e-14
        levels = np.r_[_ENDS, 0.2, 0.5, 0.8, 1 - _ENDS]
        return np.unique(np.r_[0, np.interp(levels, np.r_[0, mass.cumsum()], edges), 1])

    def _weigh(self, edges, order):
        line, widths = np.polynomial.legendre.leggauss(order)
        halves = {name: np.diff(cut)[:, None] / 2 for name, cut in edges.items()}
        levels = [
            (edges[name][:-1, None] + half * (1 + line)).ravel() for name, half in halves.items()
        ]
        values = [
            law.ppf(u.clip(1e-12, 1 - 1e-12))
            for law, u in zip(self.laws.values(), levels, strict=True)
        ]
        self.levels, self.values = self._product(levels), self._product(values)
        volumes = self._product([(half * widths).ravel() for half in halves.values()])
        log_mass = np.log(list(volumes.values())).sum(axis=0)
        for block in np.array_split(np.arange(log_mass.size), 1 + log_mass.size // 5000):
            log_parts = [log_part for log_part, _ in self._parts(block, self.rows)]
            log_mass[block] += np.logaddexp.reduce(log_parts) @ self.counts
        self.log_evidence, self.weights = special.logsumexp(log_mass), special.softmax(log_mass)

    def _product(self, lines):
        return dict(zip(self.laws, map(np.ravel, np.meshgrid(*lines)), strict=True))

    def _parts(self, nodes, columns):
        members = {name: values[nodes, None] for name, values in self.values.items()}
        with np.errstate(divide="ignore"):
            return self.model(SimpleNamespace(**self.priors | members), **columns)

    def average(self, term, columns):
        """The posterior mean of term(X's conditional law) at some rows."""
        nodes = np.flatnonzero(self.weights > 1e-13)
        log_parts, laws = zip(*self._parts(nodes, columns), strict=True)
        shares = special.softmax(log_parts, axis=0)
        terms = sum(share * term(law) for share, law in zip(shares, laws, strict=True))
        return np.average(terms, axis=0, weights=self.weights[nodes])

    def parameter_cdf(self, name, values):
        return self.weights @ (self.values[name][:, None] <= values)
