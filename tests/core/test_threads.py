"""Threads change the time that a call takes, and nothing else."""

import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl
from cases import BY_NAME, every_result

import cmix
from cmix._core import cpus, parallel

needs_openmp = pytest.mark.skipif(not parallel.OPENMP, reason="built without OpenMP")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and CPU affinity")


def python(code, **environment):
    """Runs `code` in a new interpreter, and returns what it printed."""
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def bits(results):
    return {name: result.tobytes() for name, result in results.items()}


@pytest.mark.parametrize(
    ("name", "shape", "axis", "dtype", "continuous"),
    [
        ("example3", 1_000_003, None, np.int64, False),
        ("example3", 7_000_001, None, np.uint8, False),
        ("example3", (2000, 201), 1, np.int16, False),
        ("finite", (70_001, 13), 0, np.float32, False),
        ("sparse_normal", 20_001, None, float, False),
        ("sparse_normal", 100_001, None, float, True),
        ("sparse_gamma", 3001, None, np.int64, False),
        ("beta", (50, 301), 1, np.int64, False),
        ("levels", 20_001, None, float, False),
    ],
    ids=str,
)
def test_any_number_of_threads_gives_the_same_bits(name, shape, axis, dtype, continuous):
    case = BY_NAME[name]
    _, y, data = case.draw(shape)
    y, family = y.astype(dtype), case.continuous if continuous else case.family
    found = []
    for n in (1, 2, 3, 7):
        with cmix.threads(n):
            fit = cmix.fit(y, family, axis=axis, **data)
            estimates = fit.denoise(y, "absolute" if case.discrete_x else "squared", **data)
            evidence = np.asarray(fit.log_evidence)
            found.append(bits({"weights": fit.weights, "ln Q": evidence, "x": estimates}))
        assert [name for name in found[0] if found[-1][name] != found[0][name]] == []


@needs_openmp
@needs_linux
def test_large_jobs_start_threads_and_small_ones_do_not():
    code = """
        import os, numpy as np, cmix
        before = len(os.listdir("/proc/self/task"))
        for size in (1000, 4_000_000):
            with cmix.threads(3):
                cmix.denoise(np.ones(size, int), cmix.paper.example3())
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert python(code) == ["0", "2"]


@needs_openmp
def test_threads_nests_and_restores():
    outside = parallel.thread_count()
    with cmix.threads(5):
        with pytest.raises(KeyError), cmix.threads(np.int8(3)):
            assert parallel.thread_count() == 3
            raise KeyError
        assert parallel.thread_count() == 5
    assert parallel.thread_count() == outside


@pytest.mark.parametrize("n", [0, -1, 1.5, "2", None, cpus.MAX_THREADS + 1])
def test_a_bad_number_of_threads(n):
    with pytest.raises(ValueError, match="n must be"), cmix.threads(n):
        pass


@needs_openmp
@needs_linux
def test_the_environment_and_affinity_limit_threads():
    code = """
        import os
        from cmix._core.parallel import thread_count
        print(thread_count())
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(thread_count())
    """
    usable = min(len(os.sched_getaffinity(0)), cpus.cgroup_quota())
    assert python(code) == [str(usable), "1"]
    assert python(code, OMP_NUM_THREADS="1") == ["1", "1"]


@needs_openmp
@needs_linux
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}], ids=str)
def test_bound_threads_use_every_cpu_that_the_process_was_given(binding):
    count = "from cmix._core.parallel import thread_count; print(thread_count())"
    usable = min(len(os.sched_getaffinity(0)), cpus.cgroup_quota())
    assert python(count, **binding) == [str(usable)]
    confined = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert python(confined + count, **binding) == ["1"]


@needs_openmp
@pytest.mark.parametrize("limit", [1, 2])
def test_threadpoolctl_limits_threads(limit):
    with threadpoolctl.threadpool_limits(limit, "openmp"):
        assert parallel.thread_count() == min(limit, cpus.usable(cpus.MAX_THREADS))


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, cpus.MAX_THREADS),
        ("0::/a/b\n", {"a/b/cpu.max": "800000 100000\n", "a/cpu.max": "300000 100000\n"}, 3),
        ("0::/a:b\n", {"a:b/cpu.max": "400000 100000\n", "c/cpu.max": "100000 100000\n"}, 4),
        ("0::/host/path\n", {"cpu.max": "600000 100000\n"}, 6),
        ("3:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "250000\n"}, 3),
        ("3:cpu,cpuacct:/a\n", {"cpu/a/cpu.cfs_quota_us": "-1\n"}, cpus.MAX_THREADS),
        ("", {}, cpus.MAX_THREADS),
    ],
)
def test_cgroup_quotas(membership, files, expected, tmp_path):
    for name, text in (
        files | {"groups": membership, "cpu/a/cpu.cfs_period_us": "100000\n"}
    ).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpus.cgroup_quota(str(tmp_path), str(tmp_path / "groups")) == expected


@needs_openmp
@needs_linux
@pytest.mark.parametrize(
    "in_parent",
    [
        "total(0)",
        # Another library starts OpenMP's threads, and cmix is first imported in the children.
        "idle = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None); "
        "ctypes.CDLL('libgomp.so.1').GOMP_parallel(idle, None, 2, 0)",
    ],
    ids=["imported", "not imported"],
)
def test_forked_pools_do_not_hang(in_parent):
    code = f"""
        import ctypes, multiprocessing, numpy as np

        def total(_):
            import cmix
            with cmix.threads(2):
                y = np.full(2_000_000, 4)
                return cmix.denoise(y, cmix.PoissonBackground(1, 3), "absolute").sum()

        {in_parent}
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map_async(total, range(2)).get(60))
    """
    assert python(code) == ["2000000"] * 2


def test_eight_python_threads_at_once():
    def results(name):
        case = BY_NAME[name]
        _, y, data = case.draw(400_000 if case.counts else 300)
        with cmix.threads(2):
            return bits(every_result(case.continuous or case.family, y, data))

    names = ["example3", "finite", "sparse_normal", "levels"]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(results, names * 2))
    assert found == list(map(results, names)) * 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize(
    "call",
    [
        "cmix.fit(np.broadcast_to(np.int16(1), 10**13 // 16), cmix.paper.example3())",
        "cmix.fit(np.arange(1e6), cmix.NormalMeans(noise=1, mean=many, scale=1))",
        "cmix.denoise(10**9 + 1000 * np.arange(10**5), cmix.PoissonBackground(1, 1), 'zero_one')",
        "cmix.fit(2_000_000 + np.arange(10**6), cmix.GammaPoisson(2, 1e6, 0, 1e6))",
    ],
    ids=["one pass", "many members", "wide laws", "many splits"],
)
def test_ctrl_c_ends_a_call_that_would_take_minutes(call):
    code = f"""
        import resource, signal, numpy as np, cmix
        many = cmix.Choice(np.arange(1e6))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert python(code) == ["interrupted"]
