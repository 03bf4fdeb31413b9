"""Many distinct rows: the mesh must give what the rows themselves give."""

import numpy as np
import pytest
from scipy import stats

import cmix
from cmix import UNKNOWN
from cmix._binning.coordinates import BinCoordinates, straight
from cmix._binning.interpolation import interpolated
from cmix._binning.mesh import Mesh
from cmix._data.summaries import Summary
from cmix._plan import PLAIN, planning

T = 20_000
rng = np.random.default_rng(11)
se = rng.uniform(0.5, 2, T)
spread_se = np.exp(rng.normal(0, 1.5, T))
special_se = np.where(rng.random(T) < 0.02, rng.choice([0, np.inf], T), se)
x = rng.normal(0, 3, T) * (rng.random(T) < 0.3)
exposure, trials = rng.uniform(0, 6, T), rng.integers(0, 300, T)
sparse = cmix.NormalMeans(noise=1, mean=0, sparsity=UNKNOWN)
laplace = cmix.Custom(
    lambda p: [1 - p.q, p.q], lambda x, p: stats.laplace(x, 0.7), [0, 1.3], q=stats.uniform()
)

CASES = {
    "sparse": (x + rng.normal(0, se), sparse, {"se": se}),
    "one se": (x + rng.normal(size=T), sparse, {}),
    "outliers": (x + rng.standard_t(3, T) * se, sparse, {"se": se}),
    "spread se": (x + rng.normal(0, spread_se), sparse, {"se": spread_se}),
    "se of 0 and inf": (x + rng.normal(0, se) * (special_se > 0), sparse, {"se": special_se}),
    "offset": (1e9 + x + rng.normal(0, se), cmix.NormalMeans(noise=1), {"se": se}),
    "replicates": (
        x[:, None] + rng.normal(size=(T, 2)),
        cmix.NormalMeans(noise=UNKNOWN, mean=0, sparsity=0.7, replicates=2, variance_df=np.inf),
        {},
    ),
    "rates": (
        rng.poisson(exposure * rng.gamma(0.7, 9, T)),
        cmix.GammaPoisson(sparsity=0.1),
        {"exposure": exposure},
    ),
    "rates with zero exposures": (
        np.random.default_rng(1).negative_binomial(0.7, 1 / (1 + 9 * exposure * (exposure > 1))),
        cmix.GammaPoisson(),
        {"exposure": exposure * (exposure > 1)},
    ),
    "large counts": (rng.poisson(rng.gamma(30, 3e3, T)), cmix.GammaPoisson(), {}),
    "proportions": (
        rng.binomial(trials, rng.beta(2, 5, T)),
        cmix.BetaBinomial(),
        {"trials": trials},
    ),
    "levels": (
        rng.choice([-1, 2], T) + rng.normal(0, se),
        cmix.Levels([-1, 2], noise=UNKNOWN),
        {"se": se},
    ),
    "kinks": (rng.choice([0, 1.3], T) + rng.laplace(0, 0.7, T), laplace, {}),
    "se over many decades": (
        rng.normal(0, 3, T) + rng.normal(0, spread_se**3),
        cmix.NormalMeans(noise=1),
        {"se": spread_se**3},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_results_equal_those_without_a_mesh(case):
    y, family, columns = CASES[case]

    def results():
        fit = cmix.fit(y, family, **columns)
        law = fit.posterior(y, **columns)
        return fit, law.mean(), law.std(), law.ppf(0.1), law.sf(np.median(y) / 3)

    fit, *meshed = results()
    likelihood = fit._mixtures[0][1].likelihood
    assert likelihood.reduced.counts.size < likelihood.readings.counts.size, (
        "it needs pseudo-observations"
    )
    with planning(PLAIN):
        exact_fit, mean, std, low, above = results()
    for found, wanted in zip(meshed[:3], (mean, std, low), strict=True):
        assert np.all(np.abs(found - wanted) <= 1e-4 * std + 1e-15 * np.abs(wanted))
    np.testing.assert_allclose(meshed[3], above, rtol=1e-3, atol=1e-5)
    assert fit.log_evidence == pytest.approx(exact_fit.log_evidence, abs=1e-4)
    for name in family.free:
        wanted = exact_fit.parameter(name)
        assert np.all(np.abs(fit.parameter(name).mean() - wanted.mean()) <= 1e-4 * wanted.std())


def test_bits_do_not_depend_on_threads():
    y, errors = np.tile(CASES["sparse"][0], 15), np.tile(se, 15)
    with cmix.threads(1):
        alone = cmix.denoise(y, sparse, se=errors)
    with cmix.threads(3):
        np.testing.assert_array_equal(cmix.denoise(y, sparse, se=errors), alone)


@pytest.mark.parametrize("kinds", [("line", "ratio"), ("count", "ratio"), ("count", "count")])
def test_nodes_sum_polynomials_as_the_rows_do(kinds):
    draws = {"line": rng.normal(0, 9, T), "ratio": se, "count": rng.poisson(40, (2, T)) * 1.0}
    u, v = (draws[kind][i] if kind == "count" else draws[kind] for i, kind in enumerate(kinds))
    coordinates = BinCoordinates(
        kinds, lambda rows: (rows.y, rows.v), lambda u, v: {"y": u, "v": v}
    )
    mesh = Mesh(coordinates, {"y": u[None], "v": v[None]}, (0, 0))
    counts = rng.random(T)
    moments, loose = mesh.moments(counts)
    weights = mesh.weights(moments).ravel()
    np.testing.assert_array_equal(loose, mesh.rows_outside(np.ones(mesh.shape[0], bool)))
    assert loose.size < T / 4

    def polynomial(u, v):
        return (u + 3) ** 6 * (v - 1) ** 4

    total = weights @ polynomial(mesh.nodes["y"][0], mesh.nodes["v"][0])
    total += counts[loose] @ polynomial(u[loose], v[loose])
    assert total == pytest.approx(counts @ polynomial(u, v), rel=1e-10)


def test_a_jump_is_never_smoothed():
    rows = {"y": rng.normal(0, 2, (1, 10 * T))}

    def step(rows):
        return 1.0 * (rows["y"] > 0.999)

    found = interpolated(straight(0, 1), rows, step, lambda rows: 1e9 + rows["y"], 1e-5)
    np.testing.assert_array_equal(found, step(rows))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_tallied_pairs_give_the_beta_posterior(dtype, loss):
    trials = rng.integers(0, 60, T)
    y = rng.binomial(trials, 0.3)
    family = cmix.BetaBinomial(mean=0.25, concentration=8)
    fit = cmix.fit(y.astype(dtype), family, trials=trials.astype(dtype))
    assert fit.update(y, trials=trials)._summary.counts.size < 60 * 60
    law = stats.beta(2 + y, 6 + trials - y)
    found = fit.denoise(y.astype(dtype), loss, trials=trials.astype(dtype))
    np.testing.assert_allclose(found, law.mean() if loss == "squared" else law.median(), rtol=1e-9)
    assert fit.log_evidence == pytest.approx(stats.betabinom.logpmf(y, trials, 2, 6).sum())


def test_many_members_bring_the_mesh_sooner():
    """Pure noise leaves thousands of members, so even a thousand rows are interpolated."""
    y = np.random.default_rng(0).normal(size=1000)
    fit = cmix.fit(y, cmix.NormalMeans(noise=1, sparsity=cmix.UNKNOWN))
    loss, some = cmix.TruncatedAbsolute(1), slice(None, None, 100)
    errors = fit.denoise(y, loss)[some] - fit.denoise(y[some], loss)
    assert (abs(errors) < 1e-4 * fit.posterior(y[some]).std()).all()


@pytest.mark.parametrize(
    ("family", "name", "truth"),
    [(cmix.NormalMeans(noise=1), "scale", 3), (cmix.Levels([-3, 3], noise=UNKNOWN), "noise", 1)],
)
def test_imprecise_readings_do_not_lead_the_first_guess_astray(family, name, truth):
    """The first mesh is drawn around that guess, and a poor one makes the search very long."""
    rng, se = np.random.default_rng(12), spread_se**3
    y = rng.choice([-3, 3], T) + rng.normal(0, se)
    summary = Summary({"y": y[None], "se": se[None]}, np.ones((1, T)))
    assert family.modes(summary)[0][name] == pytest.approx(truth, rel=0.5)


@pytest.mark.parametrize(("scale", "sparsity"), [(3, 0.8), (300, 0.8), (300, 0.2)])
def test_pseudo_observations_give_an_unknown_null_no_false_peak(scale, sparsity):
    family = cmix.NormalMeans(noise=UNKNOWN, sparsity=UNKNOWN)
    truth, errors = {"noise": 1, "mean": 3, "scale": scale, "sparsity": sparsity}, np.tile(se, 10)
    fit = cmix.fit(family.given(**truth).sample(errors.size, 0, se=errors)[1], family, se=errors)
    for name, value in truth.items():
        assert abs(fit.parameter(name).mean() - value) < 4 * fit.parameter(name).std()


@pytest.mark.parametrize("case", ["se of 0 and inf", "rates with zero exposures", "levels"])
def test_a_long_plug_in_is_its_member_s_oracle(case):
    y, family, columns = CASES[case]
    y, columns = np.tile(y, 4), {name: np.tile(column, 4) for name, column in columns.items()}
    fit = cmix.fit(y, family, method="plugin", **columns)
    member = family.given(**{name: fit.parameter(name).mean() for name in family.free})
    law = cmix.fit(y, member, **columns).posterior(y, **columns)
    errors = fit.denoise(y, "squared", **columns) - law.mean()
    assert np.all(np.abs(errors) <= 5e-5 * law.std() + 1e-15)
