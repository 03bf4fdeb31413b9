/* CPU dispatch: a task written once in Cython is compiled for each vector level. */
#ifndef CMIX_DISPATCH_H
#define CMIX_DISPATCH_H

#include <stdlib.h>
#include <string.h>

enum { CMIX_BASELINE, CMIX_AVX2, CMIX_AVX512 };

#if defined(__x86_64__) && defined(__GNUC__)
#define CMIX_X86 1
#define CMIX_FOR_AVX2 __attribute__((target("avx2,fma"), flatten))
#ifdef __clang__
#define CMIX_FOR_AVX512 \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma"), min_vector_width(512), flatten))
#else
#define CMIX_FOR_AVX512 \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma,prefer-vector-width=512"), flatten))
#endif

static inline int cmix_cpu_level(void) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))
        return CMIX_AVX512;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? CMIX_AVX2
                                                                           : CMIX_BASELINE;
}

/* The environment may cap the level, so that one machine can test every path. */
static int cmix_level;
__attribute__((constructor)) static void cmix_choose_level(void) {
    const char *cap = getenv("CMIX_VECTOR_LEVEL");
    __builtin_cpu_init();
    cmix_level = cmix_cpu_level();
    if (cap && !strcmp(cap, "avx2") && cmix_level > CMIX_AVX2) cmix_level = CMIX_AVX2;
    if (cap && !strcmp(cap, "baseline")) cmix_level = CMIX_BASELINE;
}
static inline int cmix_vector_level(void) { return cmix_level; }
#else
#define CMIX_FOR_AVX2
#define CMIX_FOR_AVX512
static inline int cmix_vector_level(void) { return CMIX_BASELINE; }
#endif

/* Defines name_vectorised, which runs the widest copy of the task `name` that this CPU has.
   `flatten` inlines all that the task calls, so its helpers are widened with it. */
#define CMIX_VECTORISE(name)                                                            \
    static void name(void *, Py_ssize_t, int);                                          \
    CMIX_FOR_AVX2 static void name##_avx2(void *job, Py_ssize_t index, int thread) {    \
        name(job, index, thread);                                                       \
    }                                                                                   \
    CMIX_FOR_AVX512 static void name##_avx512(void *job, Py_ssize_t index, int thread) { \
        name(job, index, thread);                                                       \
    }                                                                                   \
    static void name##_vectorised(void *job, Py_ssize_t index, int thread) {            \
        switch (cmix_vector_level()) {                                                  \
            case CMIX_AVX512: name##_avx512(job, index, thread); break;                 \
            case CMIX_AVX2: name##_avx2(job, index, thread); break;                     \
            default: name(job, index, thread);                                          \
        }                                                                               \
    }

#ifdef __GNUC__
/* Without the empty statement, gcc deletes a function that only prefetches, as having no effect. */
#define cmix_prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
#else
#define cmix_prefetch(address) ((void)0)
#endif

/* OpenMP is optional at build time. */
#ifdef _OPENMP
#include <omp.h>
#define CMIX_OPENMP _OPENMP
#define cmix_max_threads() omp_get_max_threads()
#define cmix_seconds() omp_get_wtime()
#else
#define CMIX_OPENMP 0
#define cmix_max_threads() 1
#define cmix_seconds() 0.0
#endif

/* The CPUs in the places that OpenMP binds its threads to; 0 if it binds none. */
static inline int cmix_bound_cpus(void) {
    int cpus = 0;
#if CMIX_OPENMP >= 201511
    if (omp_get_proc_bind() != omp_proc_bind_false)
        for (int place = 0; place < omp_get_num_places(); place++)
            cpus += omp_get_place_num_procs(place);
#endif
    return cpus;
}

#endif
