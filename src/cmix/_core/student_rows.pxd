"""Normal components in noise with Student's law, as a mixture over the noise's variance.

The rule is that of `student_noise`, but coarser, and a row's components share its nodes.
"""

from libc.math cimport exp, log1p, sqrt
from libc.string cimport memset

from cmix._core.vector_math cimport vector_exp

cdef enum:
    MOST_NODES = 64

# Each array holds K numbers for each node.
cdef struct Terms:
    Py_ssize_t nodes
    double[MOST_NODES] noises  # the variances
    double* likelihood
    double* precisions  # 1 / the reading's variance


cdef inline void fill_terms(
    Terms* terms, double y, double se, double tails, const double* centres,
    const double* variances, Py_ssize_t size, double* out,
) noexcept nogil:
    """`out` gets positive numbers in proportion to the likelihoods. The bulk must lie about 0."""
    cdef double h = tails / 2, z = y / se, depth = 11 / (h + 0.25), width = sqrt(2 * depth)
    cdef double u = log1p(depth + width), step = 6.283 / sqrt(20 * h + 60)
    # Downwards, the nodes reach past the precision at which the noise would explain y.
    cdef double span = u + log1p((z * z + 2) / tails) + depth + 2 * depth / (width + 0.9 * depth)
    cdef double tau = exp(u), ratio = exp(-step), top = -1e300, noise, height, gain
    cdef double[MOST_NODES] heights
    cdef double* row
    cdef double* precisions
    cdef Py_ssize_t m, k, last = size - 1
    terms.nodes = 1 + <Py_ssize_t>min(span / step, MOST_NODES - 1.0)
    for m in range(terms.nodes):
        terms.noises[m], heights[m] = se * se / tau, h * (u + (1 - tau))
        z = y - centres[last]  # the widest component never underflows
        top = max(top, heights[m] - 0.5 * z * z / (variances[last] + terms.noises[m]))
        u, tau = u - step, tau * ratio
    gain = sqrt(variances[last] + se * se)
    memset(out, 0, size * sizeof(double))
    for m in range(terms.nodes):
        row, precisions = terms.likelihood + m * size, terms.precisions + m * size
        noise, height = terms.noises[m], heights[m] - top
        for k in range(size):
            precisions[k] = 1 / (variances[k] + noise)
            z = y - centres[k]
            row[k] = max(min(height - 0.5 * z * (z * precisions[k]), 200.0), -300.0)
        for k in range(size):
            row[k] = vector_exp(row[k]) * (sqrt(precisions[k]) * gain) + 1e-90
            out[k] += row[k]


cdef inline Py_ssize_t spread_terms(
    Terms* terms, double y, const double* centres, const double* variances, Py_ssize_t size,
    const double* shares, double least, double* weights, double* means, double* spreads,
) noexcept nogil:
    """X's normal laws of a weight over `least`: their weights, means and variances, and number.

    `shares` are the components' responsibilities over their likelihoods.
    """
    cdef Py_ssize_t m, k, live = 0
    cdef double noise, kept
    for m in range(terms.nodes):
        noise = terms.noises[m]
        for k in range(size):
            kept = terms.precisions[m * size + k]
            weights[m * size + k] = terms.likelihood[m * size + k] * shares[k]
            means[m * size + k] = (variances[k] * kept) * y + (noise * kept) * centres[k]
            spreads[m * size + k] = (variances[k] * kept) * noise
        if m and variances[0] == 0:  # the null must be one term, and the first
            weights[0], weights[m * size] = weights[0] + weights[m * size], 0
    if least == 0:
        return terms.nodes * size
    kept = 0
    for k in range(terms.nodes * size):
        weights[live], means[live], spreads[live] = weights[k], means[k], spreads[k]
        kept += weights[k] if weights[k] > least else 0
        live += weights[k] > least
    for k in range(live):  # or the mean of a far reading would fall short by many sds
        weights[k] /= kept
    return live
