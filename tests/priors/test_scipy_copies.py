"""SciPy's laws give the same answers after any copy, wherever cmix holds them."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing import get_context

import cloudpickle
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import cmix
from cmix import codes
from cmix.sklearn import Denoiser

pytestmark = pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")

Y = np.array([98.0, 103, 100])


def normal(mu=100):
    return stats.Normal(mu=mu, sigma=10)


class Triangle:
    __make_distribution_version__ = "1.16.0"
    parameters = {"top": {"endpoints": (0, np.inf)}}
    support = {"endpoints": (0, "top")}

    def pdf(self, x, top):
        return 2 * x / top**2


LAWS = {
    "normal": normal,
    "standard": lambda: stats.Normal(),
    "uniform": lambda: stats.Uniform(a=90, b=120),
    "binomial": lambda: stats.Binomial(n=200, p=0.5),
    "with tol": lambda: stats.Normal(mu=3, sigma=2, tol=1e-6),
    "truncated": lambda: stats.truncate(normal(), 95, 130),
    "mixture": lambda: stats.Mixture([normal(), stats.truncate(normal(7), 0)], weights=[0.8, 0.2]),
    "shifted": lambda: normal() + 3,
    "reflected": lambda: 5 - 2 * normal(),
    "folded": lambda: abs(normal(4)),
    "exp": lambda: stats.exp(normal() / 50),
    "log": lambda: stats.log(stats.truncate(normal(), 50)),
    "square": lambda: normal(3) ** 2,
    "cube": lambda: normal() ** 3,
    "power of": lambda: 0.9 ** normal(2),
    "reciprocal": lambda: 3 / stats.truncate(normal(), 50),
    "order statistic": lambda: stats.order_statistic(normal(), r=2, n=5),
    "made": lambda: stats.make_distribution(stats.gamma)(a=3) * 30,
    "made from a user's": lambda: stats.make_distribution(Triangle())(top=150),
    "frozen": lambda: stats.t(4, 100, scale=10),
    "unfrozen": lambda: stats.norm,
    "discrete": lambda: stats.poisson(100),
    "table": lambda: stats.rv_discrete(values=([1, 5], [0.3, 0.7]))(loc=99),
    "histogram": lambda: stats.rv_histogram(([1, 3], [0, 1, 3]), density=False)(loc=99),
    "density histogram": lambda: stats.rv_histogram(([1, 3], [0, 1, 3]), density=True),
}


def family_with(law):
    return cmix.NormalMeans(noise=1, mean=law, scale=1)


@pytest.mark.parametrize("name", LAWS)
def test_a_law_is_stored_as_the_calls_that_make_it(name):
    law = LAWS[name]()
    pickled = pickle.dumps(family_with(LAWS[name]()))
    assert b"scipy." not in pickled
    x = getattr(law, "icdf" if hasattr(law, "icdf") else "ppf")(np.array([0.2, 0.5, 0.9]))
    for family in pickle.loads(pickled), copy.deepcopy(family_with(LAWS[name]())):
        assert_array_equal(family.mean.cdf(x), law.cdf(x))
        assert family == family_with(law) or name == "reciprocal"  # SciPy prints 3·3/X for 3/X


def test_a_law_that_no_call_makes_says_so_and_can_still_be_copied():
    kind = type(stats.exp(normal()))
    law = kind(normal(), g=np.arcsinh, h=np.sinh, dh=np.cosh)
    with pytest.raises(pickle.PicklingError, match=r"cannot be stored.*rv_continuous"):
        pickle.dumps(family_with(law))
    assert copy.deepcopy(family_with(law)).mean.median() == np.arcsinh(100)


def test_the_denoiser_and_its_clones_keep_the_law():
    wanted = cmix.denoise(Y, family_with(stats.norm(100, 10)))
    for copied in lambda d: d, clone, lambda d: pickle.loads(pickle.dumps(d)):
        denoiser = copied(Denoiser(family_with(normal())))
        assert_allclose(denoiser.fit_transform(Y[:, None])[:, 0], wanted, atol=1e-4)


def test_parts_codes_and_closures_keep_their_laws():
    code = codes.Bayes(normal())
    wanted = codes.length(Y, codes.NormalMean(1), codes.Bayes(normal()))
    assert codes.length(Y, codes.NormalMean(1), pickle.loads(pickle.dumps(code))) == wanted
    sparse = cmix.sources.Sparse(cmix.sources.Normal(mean=normal(), scale=1), 0.5)
    pickled = pickle.dumps(cmix.Compound(sparse, cmix.channels.Normal()))
    assert pickled.count(b"cmix") == 1 and b"scipy." not in pickled
    assert pickle.loads(pickled).mean.mean() == 100

    noise = normal()
    custom = cmix.Custom(lambda p: [0.5, 0.5], lambda x, p: noise + x, [0, 5])
    copied = pickle.loads(cloudpickle.dumps(custom))
    assert_array_equal(cmix.denoise(Y, copied), cmix.denoise(Y, custom))


class Copying:
    """An executor that runs a copy of each task, as one with other processes does."""

    def submit(self, *call):
        task, index = pickle.loads(pickle.dumps(call))
        future = Future()
        future.set_result(task(index))
        return future


def test_a_studys_executor_keeps_the_laws():
    truth, law = family_with(100), normal()
    for study in (
        lambda **more: cmix.regret.simulate(family_with(normal()), truth, 3, **more),
        lambda **more: cmix.regret.simulate(truth, truth, 3, method=lambda y: law.cdf(y), **more),
        lambda **more: codes.redundancy(codes.NormalMean(1), codes.BIC(), normal(), 9, **more),
    ):
        assert study(runs=20, rng=0, executor=Copying()).mean == study(runs=20, rng=0).mean


def test_dasks_processes_keep_the_law():
    y = np.stack([Y, Y + 1])
    lazy = cmix.denoise(da.from_array(y, (1, 3)), family_with(normal()), axis=1)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = lazy.compute(scheduler="processes", pool=pool)
    assert_allclose(found, cmix.denoise(y, family_with(stats.norm(100, 10)), axis=1), atol=1e-4)


class Spread(cmix.sources.Source):
    """A user's source, which holds a law of its own."""

    parameters, support = {"middle": cmix.domains.REALS}, cmix.domains.REALS

    def __init__(self, law, middle):
        self.law = law
        super().__init__(middle=middle)

    def log_density(self, theta, x):
        return self.law.logpdf(x - theta.middle)


def test_a_users_source_keeps_its_laws():
    family = cmix.Compound(Spread(normal(3), normal()), cmix.channels.Normal())
    for copied in pickle.loads(pickle.dumps(family)), copy.deepcopy(family):
        assert (copied.source.law.mean(), copied.middle.mean()) == (3, 100)


def test_a_truncation_in_a_closure_keeps_its_mass_in_a_new_process():
    law = stats.truncate(stats.Normal(mu=3, sigma=2), 0, 9)
    family = cmix.Finite.from_function(
        lambda flip: np.array([[law.cdf(2.0)], [1 - law.cdf(2.0)]]) * [1 - flip, flip], flip=0.2
    )
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).joint(0.0)[0, 0])"
    stored = cloudpickle.dumps(family)
    found = subprocess.check_output([sys.executable, "-c", script], input=stored)
    assert float(found) == pytest.approx(stats.truncnorm(-1.5, 3, 3, 2).cdf(2))
