"""The one parallel loop: every kernel hands its tasks to `run`."""

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange, threadid

from cmix._core import cpus


cdef extern from "dispatch.h" nogil:
    int CMIX_OPENMP
    int cmix_max_threads()
    int cmix_bound_cpus()
    double cmix_seconds()

cdef double SMALL_JOB = 1e5  # ns; waking a second thread for less gains nothing
cdef double SLAB = 2e8  # ns of work between two looks for Ctrl-C
cdef double TURN = 2e5  # ns of neighbouring tasks that one thread takes, so that it streams memory
cdef double STALL = 1e-3  # s; a longer wait for the team means that a core is taken
cdef double solo_until = 0

OPENMP = CMIX_OPENMP != 0


def vector_level():
    """The widest vector instructions that the kernels use on this CPU."""
    return ("baseline", "avx2", "avx512")[cmix_vector_level()]


def thread_count():
    """How many threads a large job would get now."""
    return cpus.usable(cmix_max_threads(), cmix_bound_cpus()) if CMIX_OPENMP else 1


cdef int team_size(double nanoseconds) except -1:
    """How many threads to use for about this much work."""
    if nanoseconds < SMALL_JOB or (cmix_seconds() < solo_until and cpus.requested.get() is None):
        return 1
    return <int>min(<double>thread_count(), 2 * nanoseconds / SMALL_JOB)


cdef void run_slab(
    Task task, void* job, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t turn, int team
) noexcept nogil:
    global solo_until
    cdef Py_ssize_t index
    cdef double leader[2]  # the calling thread's count of tasks, and when it ended the last
    cdef double began, waited
    if team == 1 or stop - start == 1:
        for index in range(start, stop):
            task(job, index, 0)
        return
    began = cmix_seconds()
    leader[0] = 0
    leader[1] = began
    for index in prange(start, stop, num_threads=team, schedule="dynamic", chunksize=turn):
        task(job, index, threadid())
        if threadid() == 0:
            leader[0] += 1
            leader[1] = cmix_seconds()
    # OpenMP spins for a thread that has no core. Going alone for a while bounds that loss.
    waited = cmix_seconds() - leader[1]
    if waited > STALL and waited * max(leader[0] / turn, 1.0) > 4 * (leader[1] - began):
        solo_until = cmix_seconds() + min(20 * waited, 0.5)


cdef int run(Task task, void* job, Py_ssize_t tasks, double nanoseconds, int team=0) except -1:
    """Runs the tasks without the GIL. `nanoseconds` is a rough cost of them all on one thread.

    Pass `team` only if scratch space was allocated for `team_size(nanoseconds)` threads.
    """
    cdef Py_ssize_t start = 0, slab = tasks
    if team == 0:
        team = team_size(nanoseconds)
    if nanoseconds > SLAB:
        slab = team * <Py_ssize_t>max(1.0, tasks * SLAB / nanoseconds)
    cdef Py_ssize_t turn = <Py_ssize_t>max(1.0, tasks / max(nanoseconds / TURN, 16.0 * team))
    while start < tasks:
        with nogil:
            run_slab(task, job, start, min(start + slab, tasks), turn, team)
        start += slab
        PyErr_CheckSignals()
    return 0
