/* Summing entries of two tables that stay in registers, which compilers do not vectorise. */
#ifndef CMIX_TABLE_SUMS_H
#define CMIX_TABLE_SUMS_H

#include <stdint.h>

#include "dispatch.h"

#ifdef CMIX_X86
#include <immintrin.h>

CMIX_FOR_AVX512 static inline __m512d cmix_entries(const __m512d *table, __m512i index) {
    return _mm512_mask_blend_pd(_mm512_test_epi64_mask(index, _mm512_set1_epi64(16)),
                                _mm512_permutex2var_pd(table[0], index, table[1]),
                                _mm512_permutex2var_pd(table[2], index, table[3]));
}

CMIX_FOR_AVX512 static inline __m512d cmix_add_pairs(__m512d a, __m512d b) {
    return _mm512_add_pd(_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b));
}

/* For each of `rows` rows of n counts, four sums: of table[count], of table[span + count], of the
   counts, and one that is 0 unless some count is 32 or more, which voids the others. It reads
   at least 8 counts from each row's start. */
CMIX_FOR_AVX512 static void cmix_table_sums(const double *table, Py_ssize_t span,
                                            const uint64_t *counts, Py_ssize_t row_step,
                                            Py_ssize_t n, Py_ssize_t rows, double *sums) {
    __m512d one[4], other[4];
    for (int part = 0; part < 4; part++) {
        one[part] = _mm512_loadu_pd(table + 8 * part);
        other[part] = _mm512_loadu_pd(table + span + 8 * part);
    }
    __mmask8 head = (__mmask8)(0xFF >> (-n & 7));
    __m512i head_bits = _mm512_movm_epi64(head);
    for (Py_ssize_t row = 0; row < rows; row++) {
        const uint64_t *x = counts + row * row_step;
        __m512i total = _mm512_and_si512(head_bits, _mm512_loadu_si512(x)), bits = total;
        __m512d first = _mm512_maskz_mov_pd(head, cmix_entries(one, total));
        __m512d second = _mm512_maskz_mov_pd(head, cmix_entries(other, total));
        cmix_prefetch((const void *)((uintptr_t)x + 4096));
        for (Py_ssize_t i = 1 + (n - 1) % 8; i < n; i += 8) {
            __m512i index = _mm512_loadu_si512(x + i);
            cmix_prefetch((const void *)((uintptr_t)(x + i) + 4096));
            bits = _mm512_or_si512(bits, index);
            total = _mm512_add_epi64(total, index);
            first = _mm512_add_pd(first, cmix_entries(one, index));
            second = _mm512_add_pd(second, cmix_entries(other, index));
        }
        __m512d a = cmix_add_pairs(first, second);
        __m512d b = cmix_add_pairs(_mm512_cvtepu64_pd(total),
                                   _mm512_cvtepu64_pd(_mm512_srli_epi64(bits, 5)));
        a = _mm512_add_pd(_mm512_shuffle_f64x2(a, b, 0x44), _mm512_shuffle_f64x2(a, b, 0xEE));
        _mm256_storeu_pd(sums + 4 * row,
                         _mm256_add_pd(_mm512_castpd512_pd256(_mm512_shuffle_f64x2(a, a, 0x08)),
                                       _mm512_castpd512_pd256(_mm512_shuffle_f64x2(a, a, 0x0D))));
    }
}
#else
#define cmix_table_sums(table, span, counts, row_step, n, rows, sums) ((void)0)
#endif

#endif
