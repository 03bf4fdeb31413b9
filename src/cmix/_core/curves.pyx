"""Cdfs that are combinations of a few shared curves, each linear between the knots."""

import numpy as np


def survey(
    const double[::1] knots,
    const double[:, :, ::1] table,
    const double[:, ::1] shares,
    const double[:, ::1] x,
):
    """The cdf, the density and the shortfall at x, (M, R), as (3, M, R).

    `table` has the J curves' heights, slopes and areas at each knot but the last, as
    (knots − 1, 3, J). `shares` is (J, R). Outside the knots the curves are level.
    """
    cdef Py_ssize_t last = knots.shape[0] - 1, m, r, j, low, width
    cdef double held, left, slope, area, height
    found = np.empty((3, x.shape[0], x.shape[1]))
    cdef double[:, :, ::1] out = found
    with nogil:
        for m in range(x.shape[0]):
            for r in range(x.shape[1]):
                held, low, width = x[m, r], 0, last
                if held <= knots[0]:
                    held, width = knots[0], 1
                elif held >= knots[last]:
                    held, low, width = knots[last], last - 1, 1
                while width > 1:
                    low += width // 2 if knots[low + width // 2] < held else 0
                    width -= width // 2
                left = slope = area = 0
                for j in range(shares.shape[0]):
                    left += shares[j, r] * table[low, 0, j]
                    slope += shares[j, r] * table[low, 1, j]
                    area += shares[j, r] * table[low, 2, j]
                height = left + slope * (held - knots[low])
                area += (left + height) / 2 * (held - knots[low])
                out[0, m, r] = 0 if height < 0 else 1 if height > 1 else height
                out[1, m, r] = 0 if slope < 0 or x[m, r] != held else slope
                out[2, m, r] = area + height * (x[m, r] - held)
    return found
