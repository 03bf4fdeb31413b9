"""Poisson against geometric by Jeffreys' Bayes code given the first outcome, for each row.

Both peers tabulate every lgamma and log by count or by total, so that a row costs only look-ups.
They return the lengths and the index of the shorter.
"""

import numba
import numpy as np
from scipy import special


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
