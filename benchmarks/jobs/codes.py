"""Code lengths and model selection."""

from functools import partial

import numpy as np
from scipy import stats

from benchmarks import code_peers, peers
from benchmarks.harness import Job
from cmix import codes

LONG = 10**7
SECONDS = 0.05


def select(rows):
    chosen = codes.select(rows, [codes.Poisson(), codes.Geometric()], axis=1)
    return chosen.lengths, chosen.index


def same_choices(ours, theirs):
    np.testing.assert_allclose(ours[0], theirs[0], rtol=1e-9)
    np.testing.assert_array_equal(ours[1], theirs[1])


def one_read(x):
    """The machine's limit: a threaded pass over the memory that holds x."""
    whole = x if x.base is None or x.flags.forc else x.base
    return partial(code_peers.read_numba, whole.reshape(-1).view(np.uint64))


def length_job(name, x, model, code, peer):
    call, others = partial(codes.length, x, model, code), {"NumPy": partial(peer, x)}
    if x.size < LONG:
        return Job(f"{name}, n = 1e3", call, others, target=("NumPy", 1))
    return Job(f"{name}, n = 1e7", call, others, {"one read": one_read(x)}, ("goal", 2))


def model_jobs(rng, counts):
    waits, normal = rng.exponential(size=LONG), rng.normal(size=LONG)
    wide, bits = rng.geometric(0.2, LONG) - 1, rng.integers(0, 2, LONG)
    bayes, running, poisson = codes.Bayes(), codes.Prequential(), codes.Poisson()
    for x, model, code, peer in [
        (counts, poisson, bayes, code_peers.bayes_poisson),
        (wide, codes.Geometric(), bayes, code_peers.bayes_geometric),
        (wide, codes.NegativeBinomial(3), bayes, code_peers.bayes_negative_binomial),
        (counts.clip(0, 20), codes.Binomial(20), bayes, code_peers.bayes_binomial),
        (waits, codes.Exponential(), bayes, code_peers.bayes_exponential),
        (waits, codes.Gamma(2.5), bayes, code_peers.bayes_gamma),
        (np.exp(waits), codes.Pareto(1), bayes, code_peers.bayes_pareto),
        (normal, codes.NormalVariance(0), bayes, code_peers.bayes_normal_variance),
        (normal, codes.NormalMean(1), bayes, code_peers.bayes_normal_mean),
        (counts, poisson, codes.BIC(), code_peers.bic_poisson),
        (counts + 1, poisson, codes.TwoPart(), code_peers.two_part_poisson),
        (waits, codes.Exponential(), running, code_peers.prequential_exponential),
        (normal, codes.NormalMean(1), running, code_peers.prequential_normal_mean),
    ]:
        name = f"{type(code).__name__}, {type(model).__name__}"
        for size in 1000, LONG:
            yield length_job(name, x[:size], model, code, peer)
    yield length_job(
        "Prequential, Poisson", counts[:1000], poisson, running, peers.prequential_numpy
    )
    yield length_job(
        "NML, Bernoulli", bits[:1000], codes.Bernoulli(), codes.NML(), code_peers.nml_bernoulli
    )
    for letters in 2, 20, 256:
        x, model = rng.integers(0, letters, LONG), codes.Categorical(letters)
        peer = partial(code_peers.bayes_letters, letters=letters)
        for form in x[:1000], x, x.astype(np.uint8):
            yield length_job(f"Bayes, {letters} letters, {form.dtype}", form, model, bayes, peer)
    for name, x, peer in [
        ("uint8", counts.astype(np.uint8), code_peers.bayes_poisson),
        ("int32", counts.astype(np.int32), code_peers.bayes_poisson),
        ("whole floats", 1.0 * counts, lambda x: code_peers.bayes_poisson(x.astype(np.intp))),
        ("every other value", counts.repeat(2)[::2], code_peers.bayes_poisson),
        ("mean 5,000", counts + rng.poisson(5000, 1000).repeat(10**4), code_peers.bayes_poisson),
    ]:
        yield length_job(f"Bayes, Poisson, {name}", x, poisson, bayes, peer)
    for name, x in ("float32", waits.astype("f")), ("every other value", waits.repeat(2)[::2]):
        peer = code_peers.bayes_exponential
        yield length_job(f"Bayes, Exponential, {name}", x, codes.Exponential(), bayes, peer)
    yield Job(
        "Bayes, Exponential, 1e5 rows of 100",
        partial(codes.length, waits.reshape(-1, 100), codes.Exponential(), axis=1),
        {"NumPy": partial(code_peers.bayes_exponential_rows, waits.reshape(-1, 100))},
        {"one read": one_read(waits)},
        ("goal", 2),
    )
    nml, of_letters = codes.NML(), code_peers.long_nml_letters
    for name, x, model, code, peer in [
        ("NML, Poisson", counts, poisson, codes.NML((0, 100)), code_peers.long_nml_poisson),
        ("NML, Bernoulli", bits, codes.Bernoulli(), nml, partial(of_letters, letters=2)),
        (
            "NML, 10 letters",
            counts % 10,
            codes.Categorical(10),
            nml,
            partial(of_letters, letters=10),
        ),
        ("Bayes, Poisson", counts, poisson, bayes, None),
        ("Bayes, Geometric", counts, codes.Geometric(), bayes, None),
    ]:
        if peer:
            yield length_job(name, x, model, code, peer)
        call = partial(codes.length, x, model, code)
        yield Job(f"{name}, n = 1e7, against a sum", call, {}, {"sum": x.sum}, ("sum", 0.5))


def curve_jobs():
    def near(curve, peer):
        assert abs(curve.total.item() - peer[0]) < 5 * 2**0.5 * peer[1]

    bayes, source = codes.Bayes(), stats.poisson(4)
    yield Job(
        "redundancy, exact, n = 1e6",
        lambda: codes.redundancy(codes.Poisson(), bayes, source, 10**6).total,
        {"NumPy": partial(code_peers.exact_redundancy, 4, 10**6)},
        target=("NumPy", 2),
        agree=partial(np.testing.assert_allclose, rtol=1e-7),
    )
    study = codes.Exponential(), bayes, stats.lognorm(1), 1000
    yield Job(
        "redundancy, 3,000 runs, n = 1e3",
        partial(codes.redundancy, *study, runs=3000, rng=0, progress=False),
        {"NumPy": partial(code_peers.sampled_redundancy, 1000, 3000)},
        target=("NumPy", 1),
        agree=near,
    )
    wide = stats.nbinom(1, 0.2)
    peer = {"SciPy": lambda: wide.var() / wide.mean()}
    yield Job("slope", partial(codes.slope, codes.Poisson(), wide), peer, target=("SciPy", 1))


def jobs():
    rng = np.random.default_rng(0)
    rows = rng.poisson(4, (1_000_000, 20))
    x = rows.ravel()[:LONG]
    yield Job(
        "Prequential, Poisson, n = 1e7",
        partial(codes.length, x, codes.Poisson(), codes.Prequential()),
        {
            "NumPy": partial(peers.prequential_numpy, x),
            "Numba": partial(peers.prequential_numba, x),
        },
        target=("Numba", 3),
    )
    yield from model_jobs(rng, x)
    yield from curve_jobs()
    yield Job(
        "select, 1e6 rows of 20",
        partial(select, rows),
        {
            "NumPy": partial(code_peers.select_numpy, rows),
            "Numba": partial(code_peers.select_numba, rows),
        },
        {"read and write": partial(code_peers.read_and_write, rows), "one read": one_read(rows)},
        ("goal", 2),
        same_choices,
    )
