/* One number for each of a few members, with the arithmetic of one double.

   A recursion over time cannot be vectorised along time, so it runs for several members at once. */
#ifndef CMIX_MEMBERS_H
#define CMIX_MEMBERS_H

#include <stdint.h>
#include <string.h>

#ifdef __GNUC__
#define CMIX_WIDTH 4
typedef double cmix_members __attribute__((vector_size(32), aligned(8), may_alias));
typedef uint64_t cmix_member_bits __attribute__((vector_size(32), aligned(8), may_alias));
#else
#define CMIX_WIDTH 1
typedef double cmix_members;
typedef uint64_t cmix_member_bits;
#endif

/* Sets `scale` to the power of two that brings x >= 0 into [1, 2), and adds -log2 of it to `tally`.
   That is exact, and far quicker than a division. */
static inline void cmix_rescale(const cmix_members *x, cmix_members *scale, cmix_members *tally) {
    cmix_member_bits bits, inverse, whole;
    cmix_members exponent;
    memcpy(&bits, x, sizeof bits);
    bits &= 0x7FF0000000000000ULL;
    inverse = 0x7FE0000000000000ULL - bits;
    whole = (bits >> 52) | 0x4330000000000000ULL;
    memcpy(scale, &inverse, sizeof bits);
    memcpy(&exponent, &whole, sizeof bits);
    *tally += exponent - (4503599627370496.0 + 1023.0);
}

static inline void cmix_fill(cmix_members *out, double x) {
    const cmix_members zero = {0};
    *out = zero + x;
}

static inline void cmix_invert(cmix_members *x) { *x = 1.0 / *x; }

static inline double cmix_dot(const cmix_members *x, const cmix_members *y) {
    const cmix_members terms = *x * *y;
#ifdef __GNUC__
    return (terms[0] + terms[2]) + (terms[1] + terms[3]);
#else
    return terms;
#endif
}

/* Writes member k's number to out[k * stride]. */
static inline void cmix_scatter(const cmix_members *x, double *out, Py_ssize_t stride) {
#ifdef __GNUC__
    for (int k = 0; k < CMIX_WIDTH; k++) out[k * stride] = (*x)[k];
#else
    *out = *x;
#endif
}

#endif
