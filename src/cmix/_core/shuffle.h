/* Looking bytes up in a table, 32 at a time, which compilers do not vectorise by themselves. */
#ifndef CMIX_SHUFFLE_H
#define CMIX_SHUFFLE_H

#include <stdint.h>

#include "dispatch.h"

/* out[i] = table[in[i] - low], for a table of 16 * groups bytes. Returns how many were done. */
#ifdef CMIX_X86
#include <immintrin.h>

__attribute__((target("avx2"))) static Py_ssize_t cmix_shuffle(
    const uint8_t *in, uint8_t *out, Py_ssize_t n, uint8_t low, const uint8_t *table, int groups) {
    Py_ssize_t i = 0;
    for (; i + 32 <= n; i += 32) {
        __m256i index = _mm256_sub_epi8(_mm256_loadu_si256((const __m256i *)(in + i)),
                                        _mm256_set1_epi8((char)low));
        __m256i found = _mm256_setzero_si256();
        for (int group = 0; group < groups; group++) {
            __m256i entries =
                _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table + group));
            /* An index of 16 or more gains its top bit, and the shuffle then gives 0. */
            __m256i local = _mm256_adds_epu8(index, _mm256_set1_epi8(0x70));
            found = _mm256_or_si256(found, _mm256_shuffle_epi8(entries, local));
            index = _mm256_sub_epi8(index, _mm256_set1_epi8(16));
        }
        _mm256_storeu_si256((__m256i *)(out + i), found);
    }
    return i;
}
#else
#define cmix_shuffle(in, out, n, low, table, groups) 0
#endif

#endif
