"""What a skilled person would write instead of calling `cmix.codes`."""

import math

import numba
import numpy as np
from scipy import special

# Poisson against geometric by Jeffreys' Bayes code given the first outcome, for each row. Both
# peers tabulate every lgamma and log by count or by total, so that a row costs only look-ups. They
# return the lengths and the index of the shorter.


def _tables(top, size):
    count, total = np.arange(top + 1), np.arange(top * size + 1) + 0.5
    log_factorial = special.gammaln(count + 1)
    by_first = np.stack([special.gammaln(count + 0.5) - log_factorial, -np.log(count + 0.5)], 1)
    poisson = total * np.log(size) - special.gammaln(total)
    return log_factorial, by_first, np.stack([poisson, -special.betaln(total, size)], 1)


def select_numpy(x):
    log_factorial, by_first, by_total = _tables(x.max(), x.shape[1])
    lengths = np.empty((len(x), 2))
    for start in range(0, len(x), 4096):  # the temporaries stay in cache
        rows, out = x[start : start + 4096], lengths[start : start + 4096]
        totals = np.einsum("ij->i", rows)
        np.add(by_total.take(totals, axis=0), by_first.take(rows[:, 0], axis=0), out=out)
        out[:, 0] += np.einsum("ij->i", log_factorial.take(rows))
    return lengths, (lengths[:, 1] < lengths[:, 0]).astype(np.int16)


@numba.njit(parallel=True, fastmath=True, cache=False)
def _look_up(x, log_factorial, by_first, by_total, lengths, best):
    mask, missed = np.uint64(len(log_factorial) - 1), 0
    for row in numba.prange(len(x)):
        total, bits, logs = np.uint64(0), np.uint64(0), 0.0
        for i in range(x.shape[1]):
            count = np.uint64(x[row, i])
            total += count
            bits |= count
            logs += log_factorial[count & mask]
        if bits > mask:
            missed += 1
        else:
            first = np.uint64(x[row, 0])
            poisson = logs + by_first[first, 0] + by_total[total, 0]
            geometric = by_first[first, 1] + by_total[total, 1]
            lengths[row, 0], lengths[row, 1] = poisson, geometric
            best[row] = geometric < poisson
    return missed


def select_numba(x):
    lengths, best = np.empty((len(x), 2)), np.empty(len(x), np.int16)
    top = 63  # a guess, which saves the pass that would find the largest count
    while _look_up(x, *_tables(top, x.shape[1]), lengths, best):
        top = 2 ** int(x.max()).bit_length() - 1
    return lengths, best


# One sequence under each model. Bayes codes have Jeffreys' prior, and where that is improper they
# are given the first outcome. These are the textbook formulas, which lose digits on long input.


def _sum_of(term, x):
    """Σ term(x) over counts, from their histogram."""
    counts = np.bincount(x)
    values = np.arange(counts.size)
    return counts @ term(values), int(counts @ values)


def _log_factorial(x):
    return special.gammaln(x + 1)


def _given_first(length):
    return lambda x: length(x) - length(x[:1])


@_given_first
def bayes_poisson(x):
    base, total = _sum_of(_log_factorial, x)
    return base - math.lgamma(total + 0.5) + (total + 0.5) * math.log(x.size)


@_given_first
def bayes_geometric(x):
    return -special.betaln(x.sum() + 0.5, x.size)


@_given_first
def bayes_negative_binomial(x, r=3):
    base, total = _sum_of(lambda k: np.log(k + r) + special.betaln(k + 1, r), x)
    return base - special.betaln(total + 0.5, x.size * r)


def bayes_binomial(x, trials=20):
    base, total = _sum_of(lambda k: special.betaln(k + 1, trials - k + 1), x)
    base += x.size * math.log(trials + 1) + math.log(math.pi)
    return base - special.betaln(total + 0.5, x.size * trials - total + 0.5)


def bayes_letters(x, letters):
    by_letter = special.gammaln(np.bincount(x, minlength=letters) + 0.5).sum()
    common = math.lgamma(x.size + letters / 2) - math.lgamma(letters / 2)
    return common - by_letter + letters * math.lgamma(0.5)


def _gamma_totals(shape, total):
    return shape * math.log(total) - math.lgamma(shape)


@_given_first
def bayes_exponential(x):
    return _gamma_totals(x.size, x.sum(dtype=float))


@_given_first
def bayes_gamma(x, shape=2.5):
    base = x.size * math.lgamma(shape) - (shape - 1) * np.log(x).sum()
    return base + _gamma_totals(x.size * shape, x.sum())


@_given_first
def bayes_pareto(x):
    total = np.log(x).sum()
    return total + _gamma_totals(x.size, total)


@_given_first
def bayes_normal_variance(x):
    return _gamma_totals(x.size / 2, math.pi * (x @ x))


def bayes_normal_mean(x):
    centred = x - x.mean()
    return ((x.size - 1) * math.log(math.tau) + math.log(x.size) + centred @ centred) / 2


def bic_poisson(x):
    base, total = _sum_of(_log_factorial, x)
    return base + total * (1 - math.log(total / x.size)) + math.log(x.size) / 2


def two_part_poisson(x):
    base, total = _sum_of(_log_factorial, x)
    octave = math.ceil(math.log2(total / x.size))  # above 0
    volume = 2 * (2 ** (octave / 2) - 2 ** ((octave - 1) / 2))
    excess = math.log(x.size / math.tau) / 2 + math.log(volume * (octave + 1) * (octave + 2))
    return base + total * (1 - math.log(total / x.size)) + excess


def nml_bernoulli(x):
    n, total, k = x.size, x.sum(), np.arange(x.size + 1)
    peaks = special.xlogy(k, k / n)
    factorials = _log_factorial(k)
    terms = peaks - factorials
    normaliser = np.exp(factorials[n] + terms + terms[::-1]).sum()
    return math.log(normaliser) - peaks[total] - peaks[n - total]


# On long sequences, NML's normaliser is its asymptotic form, to far less than a nat.


def long_nml_poisson(x, high=100):
    return bic_poisson(x) + math.log(2 * math.sqrt(high / math.tau))


def long_nml_letters(x, letters):
    ones = x.sum() if letters == 2 else None
    counts = np.bincount(x) if ones is None else np.array([x.size - ones, ones])
    volume = letters / 2 * math.log(math.pi) - math.lgamma(letters / 2)
    excess = (letters - 1) / 2 * math.log(x.size / math.tau) + volume
    return excess - counts @ np.log(counts / x.size)


def bayes_exponential_rows(x):
    return x.shape[1] * np.log(np.einsum("ij->i", x)) - math.lgamma(x.shape[1]) - np.log(x[:, 0])


def _running_means(x, start):
    means = np.empty(x.size)
    means[0] = 0
    np.cumsum(x[:-1], out=means[1:])
    means += start
    means /= np.arange(1, x.size + 1)
    return means


def prequential_exponential(x):
    means = _running_means(x, 1)
    return (x / means).sum() + np.log(means, out=means).sum()


def prequential_normal_mean(x):
    errors = x - _running_means(x, 0)
    return (x.size * math.log(math.tau) + errors @ errors) / 2


# The redundancy of the Bayes code, given the first outcome.


def exact_redundancy(mean, size):
    """Of the Poisson model, for a Poisson source."""

    def expected(n):
        reach = 10 * math.sqrt(n * mean) + 20
        total = np.arange(max(0, int(n * mean - reach)), n * mean + reach)
        logs = total * math.log(n * mean) - n * mean
        masses = np.exp(logs - special.gammaln(total + 1))
        return masses @ (logs - special.gammaln(total + 0.5)) / masses.sum() + math.log(n) / 2

    return expected(size) - expected(1)


def sampled_redundancy(size, runs):
    """Of the exponential model, for a log-normal source: the mean and its standard error."""
    x, mean = np.random.default_rng(0).lognormal(size=(runs, size)), math.exp(0.5)
    first, total = x[:, 0], x.sum(axis=1)
    lengths = size * np.log(total) - math.lgamma(size) - np.log(first)
    excess = lengths - (size - 1) * math.log(mean) - (total - first) / mean
    return excess.mean(), excess.std() / math.sqrt(runs - 1)


@numba.njit(parallel=True, cache=False)
def _touch(words, lengths, best):
    for row in numba.prange(len(words)):
        total = 0
        for i in range(words.shape[1]):
            total += words[row, i]
        lengths[row, 0] = lengths[row, 1] = best[row] = total


def read_and_write(x):
    """What `select` cannot avoid: a read of the rows, and a write of results for two models."""
    _touch(x, np.empty((len(x), 2)), np.empty(len(x), np.int16))


@numba.njit(parallel=True, cache=False)
def read_numba(words):
    bits = np.uint64(0)
    for i in numba.prange(words.size):
        bits += words[i]
    return bits
