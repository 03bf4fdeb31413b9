/* Eight doubles as one value. Compilers unroll loops this short, and then fail to vectorise them. */
#ifndef CMIX_OCTET_H
#define CMIX_OCTET_H

#ifdef __GNUC__
typedef double cmix_octet __attribute__((vector_size(64), aligned(8), may_alias));
#define cmix_combine(out, a, x, y) \
    (*(cmix_octet *)(out) = (a) * *(const cmix_octet *)(x) + *(const cmix_octet *)(y))
#define cmix_multiply(out, x) (*(cmix_octet *)(out) *= *(const cmix_octet *)(x))
#define cmix_scale(out, a) (*(cmix_octet *)(out) *= (a))
#define cmix_copy(out, x) (*(cmix_octet *)(out) = *(const cmix_octet *)(x))
#else
#include <string.h>
#define cmix_copy(out, x) memcpy(out, x, 8 * sizeof(double))
static inline void cmix_scale(double *out, double a) {
    for (int lane = 0; lane < 8; lane++) out[lane] *= a;
}
/* out = a * x + y */
static inline void cmix_combine(double *out, double a, const double *x, const double *y) {
    for (int lane = 0; lane < 8; lane++) out[lane] = a * x[lane] + y[lane];
}
/* out *= x */
static inline void cmix_multiply(double *out, const double *x) {
    for (int lane = 0; lane < 8; lane++) out[lane] *= x[lane];
}
#endif

/* Row 2b marks the lanes whose number has bit b, and row 2b + 1 the others. */
static const double cmix_lane_bits[6][8] = {
    {0, 1, 0, 1, 0, 1, 0, 1}, {1, 0, 1, 0, 1, 0, 1, 0}, {0, 0, 1, 1, 0, 0, 1, 1},
    {1, 1, 0, 0, 1, 1, 0, 0}, {0, 0, 0, 0, 1, 1, 1, 1}, {1, 1, 1, 1, 0, 0, 0, 0},
};

#endif
