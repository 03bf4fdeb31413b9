# Cython takes `Members` for a double. In C it is a short vector, so it can only be added,
# multiplied and divided, and it is passed by pointer.

cdef extern from "members.h" nogil:
    enum: WIDTH "CMIX_WIDTH"
    ctypedef double Members "cmix_members"
    void rescale "cmix_rescale"(const Members* x, Members* scale, Members* tally)
    void fill "cmix_fill"(Members* out, double x)
    void invert "cmix_invert"(Members* x)
    double dot "cmix_dot"(const Members* x, const Members* y)
    void scatter "cmix_scatter"(const Members* x, double* out, Py_ssize_t stride)
