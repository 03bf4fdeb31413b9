/* Dot products in vector lanes. Compilers may not reorder a plain loop's sum to get one. */
#ifndef CMIX_LANES_H
#define CMIX_LANES_H

#ifdef __GNUC__
typedef double cmix_quad __attribute__((vector_size(32), aligned(8), may_alias));
#endif

/* `size` is a multiple of 8. */
static inline double cmix_dot(const double *a, const double *b, Py_ssize_t size) {
#ifdef __GNUC__
    cmix_quad low = {0}, high = {0};
    for (Py_ssize_t k = 0; k < size; k += 8) {
        low += *(const cmix_quad *)(a + k) * *(const cmix_quad *)(b + k);
        high += *(const cmix_quad *)(a + k + 4) * *(const cmix_quad *)(b + k + 4);
    }
    low += high;
    return (low[0] + low[2]) + (low[1] + low[3]);
#else
    double total = 0;
    for (Py_ssize_t k = 0; k < size; k++) total += a[k] * b[k];
    return total;
#endif
}

/* The same for four consecutive rows, whose sums need not wait for each other. */
static inline void cmix_dots(const double *rows, const double *b, Py_ssize_t size, double *out) {
#ifdef __GNUC__
    cmix_quad sums[4] = {{0}};
    for (Py_ssize_t k = 0; k < size; k += 4)
        for (int i = 0; i < 4; i++)
            sums[i] += *(const cmix_quad *)(rows + i * size + k) * *(const cmix_quad *)(b + k);
    for (int i = 0; i < 4; i++) out[i] = (sums[i][0] + sums[i][2]) + (sums[i][1] + sums[i][3]);
#else
    for (int i = 0; i < 4; i++) out[i] = cmix_dot(rows + i * size, b, size);
#endif
}

#endif
