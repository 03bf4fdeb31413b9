/* Summing entries of two tables that stay in registers, which compilers do not vectorise. */
#ifndef CMIX_TABLE_SUMS_H
#define CMIX_TABLE_SUMS_H

#include <stdint.h>

#include "dispatch.h"

#ifdef CMIX_X86
#include <immintrin.h>

CMIX_FOR_AVX512 static inline __m512d cmix_entries(const double *table, __m512i index) {
    __m512d low = _mm512_permutex2var_pd(_mm512_loadu_pd(table), index, _mm512_loadu_pd(table + 8));
    __m512d high =
        _mm512_permutex2var_pd(_mm512_loadu_pd(table + 16), index, _mm512_loadu_pd(table + 24));
    return _mm512_mask_blend_pd(_mm512_test_epi64_mask(index, _mm512_set1_epi64(16)), low, high);
}

/* sums[m] = sum of table[m * span + counts[i]], for m = 0, 1 and span >= 32.
   Returns the counts' total, or -1 if one is 32 or more. */
CMIX_FOR_AVX512 static inline int64_t cmix_table_sums(
    const double *table, Py_ssize_t span, const uint64_t *counts, Py_ssize_t n, double *sums) {
    __m512d first = _mm512_setzero_pd(), second = first;
    __m512i total = _mm512_setzero_si512(), bits = total;
    Py_ssize_t i = 0;
    for (; i + 8 < n; i += 8) {
        __m512i index = _mm512_loadu_si512(counts + i);
        cmix_prefetch((const void *)((uintptr_t)(counts + i) + 2048));
        bits = _mm512_or_si512(bits, index);
        total = _mm512_add_epi64(total, index);
        first = _mm512_add_pd(first, cmix_entries(table, index));
        second = _mm512_add_pd(second, cmix_entries(table + span, index));
    }
    __mmask8 rest = (__mmask8)(0xFF >> (-n & 7));
    __m512i index = _mm512_maskz_loadu_epi64(rest, counts + i);
    cmix_prefetch((const void *)((uintptr_t)(counts + i) + 2048));
    if (_mm512_test_epi64_mask(_mm512_or_si512(bits, index), _mm512_set1_epi64(-32))) return -1;
    first = _mm512_mask_add_pd(first, rest, first, cmix_entries(table, index));
    second = _mm512_mask_add_pd(second, rest, second, cmix_entries(table + span, index));
    __m512d both =
        _mm512_add_pd(_mm512_unpacklo_pd(first, second), _mm512_unpackhi_pd(first, second));
    __m256d half = _mm256_add_pd(_mm512_castpd512_pd256(both), _mm512_extractf64x4_pd(both, 1));
    _mm_storeu_pd(sums, _mm_add_pd(_mm256_castpd256_pd128(half), _mm256_extractf128_pd(half, 1)));
    return _mm512_reduce_add_epi64(_mm512_add_epi64(total, index));
}
#else
#define cmix_table_sums(table, span, counts, n, sums) (-1)
#endif

#endif
