"""The truncated loss on laws of one hump, with or without an atom, against a dense search."""

import numpy as np
import pytest
from scipy import special, stats

from cmix._decision.laws import Blend
from cmix._decision.laws.random_atom import Curves, MovingAtom
from cmix._decision.laws.unimodal import best_if_unimodal
from cmix.pieces import Beta, Gamma, Normal, Point

ROWS, MEMBERS = 150, 2


def normal(vary, rng):
    centre, sd = vary(rng.normal(0, 2, ROWS)), vary(np.ones(ROWS))

    def shortfall(x):
        z = (x - centre) / sd
        return sd * (z * special.ndtr(z) + stats.norm.pdf(z))

    return Normal(centre, sd), shortfall


def gamma(vary, rng):
    shape = vary(10 ** rng.uniform(-1, 1.5, ROWS))
    scale = vary(shape[0, 0] ** -0.5)

    def shortfall(x):
        z = x.clip(0) / scale
        return x * special.gammainc(shape, z) - shape * scale * special.gammainc(shape + 1, z)

    return Gamma(shape, scale), shortfall


def beta(vary, rng):
    a, b = (vary(10 ** rng.uniform(-0.5, 1.5, ROWS)) for _ in range(2))

    def shortfall(x):
        z = x.clip(0, 1)
        return x * special.betainc(a, b, z) - a / (a + b) * special.betainc(a + 1, b, z)

    return Beta(a, b), shortfall


@pytest.mark.parametrize("with_atom", [False, True])
@pytest.mark.parametrize("limit", [0.03, 0.7, 3.0])
@pytest.mark.parametrize("kind", [normal, gamma, beta])
@np.errstate(all="ignore")
def test_no_point_has_less_risk(kind, limit, with_atom):
    rng = np.random.default_rng(1)
    piece, shortfall = kind(lambda f: f * rng.uniform(0.96, 1.04, (1, MEMBERS, ROWS)), rng)
    limit *= np.median(piece.std())
    null = with_atom * 10 ** rng.uniform(-3, 0, ROWS) * (rng.random(ROWS) < 0.9)
    piece.weight = 1 - null
    law = Blend([Point(0.0, null), piece][1 - with_atom :], np.full((1, MEMBERS), 0.5), ROWS)
    assert np.isfinite(best_if_unimodal(law, limit)).mean() > 0.6

    best, steps = law.truncated(limit), np.linspace(0, 1.2, 60)[:, None]
    x = np.vstack([best, best + 1e-4 * limit, best - 1e-4 * limit, steps * law.mean() / (1 - null)])

    def blended(x):
        return (1 - null) * shortfall(x[:, None]).mean(axis=1) + null * x.clip(0)

    risks = 2 * blended(x) - blended(x - limit) - blended(x + limit)
    assert (risks[0] <= risks.min(axis=0) + 1e-13).all()


@pytest.mark.parametrize("limit", [0.3, 1.0, 4.0])
@np.errstate(all="ignore")
def test_no_point_has_less_risk_beside_a_random_atom(limit):
    rng, rows, sd = np.random.default_rng(2), 1000, 0.01
    knots = sd * np.linspace(-6.5, 6.5, 4001)
    null, centre = 10 ** rng.uniform(-3, 0, (1, 1, rows)), rng.normal(0, 2, (1, 1, rows))
    null[..., :20] = 0
    random_atom = MovingAtom("mean", {}, Curves(knots, special.ndtr(knots / sd)[None])).piece(null)
    law = Blend([Normal(centre, 1.0, 1 - null), random_atom], np.ones((1, 1)), rows)
    assert np.isfinite(best_if_unimodal(law, limit)).mean() > 0.9

    def shortfall(x):
        parts = (1 - null[0], (x - centre[0])), (null[0] * sd, x / sd)
        return sum(size * (z * special.ndtr(z) + stats.norm.pdf(z)) for size, z in parts)

    best, steps = law.truncated(limit), np.linspace(-1, 1, 41)[:, None]
    x = np.vstack([best, best + sd * steps, 3 * sd * steps + 0 * best, steps * centre[0]])
    risks = 2 * shortfall(x) - shortfall(x - limit) - shortfall(x + limit)
    assert (risks[0] <= risks.min(axis=0) + 1e-8).all()
