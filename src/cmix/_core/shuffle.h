/* Look-ups in small tables that stay in registers, which compilers do not vectorise by themselves. */
#ifndef CMIX_SHUFFLE_H
#define CMIX_SHUFFLE_H

#include <stdint.h>

#include "dispatch.h"

/* out[i] = table[in[i] - low], for a table of 16 * groups bytes. Returns how many were done. */
#ifdef CMIX_X86
#include <immintrin.h>

__attribute__((target("avx2"))) static Py_ssize_t cmix_shuffle_avx2(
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

__attribute__((target("avx512f,avx512bw"))) static Py_ssize_t cmix_shuffle_avx512(
    const uint8_t *in, uint8_t *out, Py_ssize_t n, uint8_t low, const uint8_t *table, int groups) {
    const __m512i nibble = _mm512_set1_epi8(15);
    Py_ssize_t i = 0;
    for (; i + 256 <= n; i += 256) {
        __m512i index[4], found[4];
        for (int v = 0; v < 4; v++) {
            index[v] = _mm512_sub_epi8(_mm512_loadu_si512(in + i + 64 * v),
                                       _mm512_set1_epi8((char)low));
            found[v] = _mm512_setzero_si512();
        }
        for (int group = 0; group < groups; group++) {
            __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table + group));
            __m512i first = _mm512_set1_epi8((char)(16 * group));
            for (int v = 0; v < 4; v++) {
                __mmask64 within = _mm512_cmpeq_epi8_mask(_mm512_andnot_si512(nibble, index[v]), first);
                found[v] = _mm512_mask_shuffle_epi8(found[v], within, entries,
                                                    _mm512_and_si512(nibble, index[v]));
            }
        }
        for (int v = 0; v < 4; v++) _mm512_storeu_si512(out + i + 64 * v, found[v]);
    }
    return i + cmix_shuffle_avx2(in + i, out + i, n - i, low, table, groups);
}

#define cmix_shuffle (cmix_vector_level() == CMIX_AVX512 ? cmix_shuffle_avx512 : cmix_shuffle_avx2)

/* out[i] = table[places[i]], for 256 bytes of entries of `size` 2, 4 or 8, of which the first 32
   are used. Returns the same. */
__attribute__((target("avx512f,avx512bw"))) static Py_ssize_t cmix_permute(
    const uint32_t *places, char *out, Py_ssize_t n, const char *table, int size) {
    __m512i part[4];
    for (int p = 0; p < 4; p++) part[p] = _mm512_loadu_si512(table + 64 * p);
    Py_ssize_t i = 0;
    if (size == 8)
        for (; i + 8 <= n; i += 8) {
            __m512i index = _mm512_cvtepu32_epi64(_mm256_loadu_si256((const __m256i *)(places + i)));
            __mmask8 upper = _mm512_test_epi64_mask(index, _mm512_set1_epi64(16));
            __m512i found =
                _mm512_mask_blend_epi64(upper, _mm512_permutex2var_epi64(part[0], index, part[1]),
                                        _mm512_permutex2var_epi64(part[2], index, part[3]));
            _mm512_storeu_si512(out + 8 * i, found);
        }
    else
        for (; i + 16 <= n; i += 16) {
            __m512i index = _mm512_loadu_si512(places + i);
            if (size == 4)
                _mm512_storeu_si512(out + 4 * i, _mm512_permutex2var_epi32(part[0], index, part[1]));
            else
                _mm256_storeu_si256((__m256i *)(out + 2 * i),
                                    _mm512_cvtepi32_epi16(_mm512_permutexvar_epi16(index, part[0])));
        }
    return i;
}
#else
#define cmix_shuffle(in, out, n, low, table, groups) 0
#define cmix_permute(places, out, n, table, size) 0
#endif

#endif
