cdef extern from "dispatch.h" nogil:
    int cmix_vector_level()

# One piece of a kernel's work. Pieces must not depend on the number of threads, so that results
# do not either. `thread` is below the team's size, and serves to pick scratch space.
ctypedef void (*Task)(void* job, Py_ssize_t index, int thread) noexcept nogil

cdef int team_size(double nanoseconds) except -1
cdef void run_slab(
    Task task, void* job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t turn, int team
) noexcept nogil
cdef int run(Task task, void* job, Py_ssize_t tasks, double nanoseconds, int team=*) except -1
