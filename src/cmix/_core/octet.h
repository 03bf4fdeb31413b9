/* Eight doubles as one value. Compilers unroll loops this short, and then fail to vectorise them.

   Each operation takes `wide`, a constant that says whether registers hold all eight. If they do
   not, gcc passes such a vector through the stack, which is several times slower than two halves. */
#ifndef CMIX_OCTET_H
#define CMIX_OCTET_H

#ifdef __GNUC__
typedef double cmix_octet __attribute__((vector_size(64), aligned(8), may_alias));
typedef double cmix_quartet __attribute__((vector_size(32), aligned(8), may_alias));
#define CMIX_LANES(wide, statement)                       \
    if (wide) {                                           \
        typedef cmix_octet part;                          \
        const int i = 0;                                  \
        statement;                                        \
    } else {                                              \
        typedef cmix_quartet part;                        \
        { const int i = 0; statement; }                   \
        { const int i = 1; statement; }                   \
    }
#else
#define CMIX_LANES(wide, statement) \
    typedef double part;            \
    for (int i = 0; i < 8; i++) statement;
#endif

/* out = a * x + y */
static inline void cmix_combine(int wide, double *out, double a, const double *x, const double *y) {
    CMIX_LANES(wide, ((part *)out)[i] = a * ((const part *)x)[i] + ((const part *)y)[i])
}
static inline void cmix_multiply(int wide, double *out, const double *x) {
    CMIX_LANES(wide, ((part *)out)[i] *= ((const part *)x)[i])
}
static inline void cmix_scale(int wide, double *out, double a) {
    CMIX_LANES(wide, ((part *)out)[i] *= a)
}
static inline void cmix_copy(int wide, double *out, const double *x) {
    CMIX_LANES(wide, ((part *)out)[i] = ((const part *)x)[i])
}

/* Row 2b marks the lanes whose number has bit b, and row 2b + 1 the others. */
static const double cmix_lane_bits[6][8] = {
    {0, 1, 0, 1, 0, 1, 0, 1}, {1, 0, 1, 0, 1, 0, 1, 0}, {0, 0, 1, 1, 0, 0, 1, 1},
    {1, 1, 0, 0, 1, 1, 0, 0}, {0, 0, 0, 0, 1, 1, 1, 1}, {1, 1, 1, 1, 0, 0, 0, 0},
};

#endif
