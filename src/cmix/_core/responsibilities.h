/* Sums over a mixture's components, in vector lanes. Sizes are multiples of 8. */
#ifndef CMIX_RESPONSIBILITIES_H
#define CMIX_RESPONSIBILITIES_H

#include "dispatch.h"
#include "lanes.h"

/* Dot products of eight consecutive rows of floats, whose sums need not wait for each other. */
static inline void cmix_eight_dots(const float *rows, const float *b, Py_ssize_t size, float *out) {
#ifdef __GNUC__
    typedef float octet __attribute__((vector_size(32), aligned(4), may_alias));
    octet sums[8] = {{0}};
    for (Py_ssize_t k = 0; k < size; k += 8)
        for (int i = 0; i < 8; i++)
            sums[i] += *(const octet *)(rows + i * size + k) * *(const octet *)(b + k);
    for (int pairs = 4; pairs > 1; pairs /= 2)
        for (int i = 0; i < pairs; i++) {
            octet u = sums[2 * i], v = sums[2 * i + 1];
            sums[i] = (octet){u[0], u[2], v[0], v[2], u[4], u[6], v[4], v[6]} +
                      (octet){u[1], u[3], v[1], v[3], u[5], u[7], v[5], v[7]};
        }
    octet u = sums[0], v = sums[1];
    *(octet *)out = (octet){u[0], u[1], u[2], u[3], v[0], v[1], v[2], v[3]} +
                    (octet){u[4], u[5], u[6], u[7], v[4], v[5], v[6], v[7]};
#else
    for (int i = 0; i < 8; i++) {
        out[i] = 0;
        for (Py_ssize_t k = 0; k < size; k++) out[i] += rows[i * size + k] * b[k];
    }
#endif
}

/* With p = a / (z + a), the sums of b·p and of b·p·(1 − p); unless `own`, those of b·a and b·a².
   Vectors wider than the CPU's are slow, so there is a copy for each width. */
#define CMIX_SHARE_SUMS(lanes, width)                                          \
    do {                                                                       \
        lanes first = {0}, second = {0};                                       \
        for (Py_ssize_t k = 0; k < size; k += width) {                         \
            lanes share = *(const lanes *)(a + k), rest = share;               \
            if (own) {                                                         \
                lanes inverse = 1 / (z + share);                               \
                *(lanes *)(p + k) = share *= inverse;                          \
                rest = z * inverse;                                            \
            }                                                                  \
            share *= *(const lanes *)(b + k);                                  \
            first += share, second += share * rest;                            \
        }                                                                      \
        memcpy(sums[0], &first, sizeof first);                                 \
        memcpy(sums[1], &second, sizeof second);                               \
    } while (0)

static inline void cmix_share_sums(
    const double *a, const double *b, Py_ssize_t size, double z, int own, double *p, double *out
) {
    double sums[2][8];
#ifdef __GNUC__
    typedef double wide __attribute__((vector_size(64), aligned(8), may_alias));
    int is_wide = cmix_vector_level() == CMIX_AVX512;
    if (is_wide) CMIX_SHARE_SUMS(wide, 8);
    else CMIX_SHARE_SUMS(cmix_quad, 4);
    for (int i = 0; i < 2; i++) {
        cmix_quad sum = *(cmix_quad *)sums[i];
        if (is_wide) sum += *(cmix_quad *)(sums[i] + 4);
        out[i] = (sum[0] + sum[2]) + (sum[1] + sum[3]);
    }
#else
    CMIX_SHARE_SUMS(double, 1);
    out[0] = sums[0][0], out[1] = sums[1][0];
#endif
}

#endif
