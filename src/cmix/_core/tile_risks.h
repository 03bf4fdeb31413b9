/* A small matrix product whose sums stay in registers, where compilers do not keep an array. */
#ifndef CMIX_TILE_RISKS_H
#define CMIX_TILE_RISKS_H

#include "dispatch.h"

#ifdef __GNUC__
#define CMIX_VECTOR_OF(bytes) __attribute__((vector_size(bytes), aligned(8), may_alias))
#else
#define CMIX_VECTOR_OF(bytes)
#endif

/* risks[e][row] = the sum over x < n of loss[e][x] * tile[x][row], for 4 estimates and 64 rows.
   `parts` vectors of rows are summed at a time. */
#define CMIX_TILE_RISKS(name, bytes, parts)                                                     \
    static void name(const double *tile, const double **loss, Py_ssize_t n, double *risks) {    \
        typedef double vector CMIX_VECTOR_OF(bytes);                                            \
        const int width = 64 * sizeof(double) / sizeof(vector);                                 \
        for (int first = 0; first < width; first += parts) {                                    \
            const vector *rows = (const vector *)tile + first, zero = {0};                      \
            vector sums[4][parts];                                                              \
            for (int e = 0; e < 4; e++)                                                         \
                for (int part = 0; part < parts; part++) sums[e][part] = zero;                  \
            for (Py_ssize_t x = 0; x < n; x++, rows += width)                                   \
                for (int e = 0; e < 4; e++)                                                     \
                    for (int part = 0; part < parts; part++)                                    \
                        sums[e][part] += loss[e][x] * rows[part];                               \
            for (int e = 0; e < 4; e++)                                                         \
                for (int part = 0; part < parts; part++)                                        \
                    ((vector *)risks)[e * width + first + part] = sums[e][part];                \
        }                                                                                       \
    }

CMIX_FOR_AVX512 CMIX_TILE_RISKS(cmix_tile_risks_avx512, 64, 4)
CMIX_FOR_AVX2 CMIX_TILE_RISKS(cmix_tile_risks_avx2, 32, 2)
CMIX_TILE_RISKS(cmix_tile_risks_baseline, 16, 2)

static inline void cmix_tile_risks(const double *tile, const double **loss, Py_ssize_t n,
                                   double *risks) {
    switch (cmix_vector_level()) {
        case CMIX_AVX512: cmix_tile_risks_avx512(tile, loss, n, risks); break;
        case CMIX_AVX2: cmix_tile_risks_avx2(tile, loss, n, risks); break;
        default: cmix_tile_risks_baseline(tile, loss, n, risks);
    }
}

#endif
