"""Checks of a user's own source or channel, whose slips would give wrong numbers in silence."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._errors import ConvergenceError
from cmix._priors import Continuous, Discrete
from cmix._typing import Array, Rows, Theta
from cmix.families.pairs.base import Pair
from cmix.families.pairs.integration.factors import Transform
from cmix.families.protocol import is_built_in

_SLACK = 0.01  # in a total probability; the heaviest tails are not followed to their ends
_DRAWS = 2048
_FACTORS = (0.7, 0.95, 1.05, 1.4)


def check_parts(pair: Pair, theta: Theta, rows: Rows) -> None:
    """Tries the formulas on members that the priors favour, and on the first row."""
    row = SimpleNamespace(**{name: np.ravel(column)[0] for name, column in vars(rows).items()})
    support = pair.source.support
    x = Transform(support).backward(np.linspace(-1, 1.5, 6).reshape(2, 3))
    x = np.rint(x) if support.whole else x
    for member in typical_members(pair, theta):
        of_source, of_channel = pair.split(member)
        if not is_built_in(pair.source):
            _check_elementwise(pair.source, "log_density", (of_source,), x)
            with suppress(ConvergenceError):  # with a reading, X may range less widely
                _check_total(pair, of_source)
        if not is_built_in(pair.channel):
            _check_elementwise(pair.channel, "log_likelihood", (of_channel, row), x)
            _check_ratios(pair, member, row)


def typical_members(pair: Pair, theta: Theta) -> Iterator[Theta]:
    """Two, since a scale of 1 hides a missing logarithm."""
    for level, place in ((0.5, 0), (0.6, -1))[: 1 + bool(pair.priors)]:
        values = {name: np.ravel(value)[0] for name, value in vars(theta).items()}
        for name, prior in pair.priors.items():
            if isinstance(prior, Continuous):
                values[name] = prior.ppf([level])[0]
            elif isinstance(prior, Discrete):
                values[name] = prior.window(2).values[place]
        yield SimpleNamespace(**values)


def _check_elementwise(part: object, method: str, arguments: tuple[object, ...], x: Array) -> None:
    formula: Callable[[Array], Array] = partial(getattr(part, method), *arguments)
    shape = np.shape(terms := formula(x))
    constant = not shape and np.array_equal(terms, formula(x[:1, :1]), equal_nan=True)
    if shape != x.shape and not constant:
        raise ValueError(
            f"{type(part).__name__}.{method} gave shape {shape} for x of shape {x.shape}; return "
            "one term for each x, and leave the sum to cmix"
        )


class _Blind(channels.Channel):
    """Its reading says nothing, so the likelihood of that is the source's total probability."""

    columns = {"y": channels.Normal.columns["y"]}
    accepts = channels.Normal.accepts

    def log_likelihood(self, theta: Theta, rows: Rows, x: Array) -> Array:
        return np.zeros(np.shape(x))

    def rough(self, rows: Rows) -> tuple[Array, Array]:
        return rows.y, np.array(math.inf)


def _check_total(pair: Pair, theta: Theta) -> None:
    own = {name: getattr(theta, name) for name in pair.source.parameters}
    blind = copy(pair)
    blind.channel, blind._shared = _Blind(), set()
    total = np.exp(blind.log_likelihood(SimpleNamespace(**own), SimpleNamespace(y=np.zeros(1)))[0])
    if total and abs(total - 1) > _SLACK:  # a member with no law at all is simply ruled out
        at = ", ".join(f"{name}={value:.4g}" for name, value in own.items())
        raise ValueError(
            f"{type(pair.source).__name__}.log_density gives a total probability of {total:.4g} "
            f"over its support{at and f' at {at}'}, not 1; return the logarithm of a density with "
            "its normalising constant, and check `support`"
        )


def _check_ratios(pair: Pair, member: Theta, row: Rows) -> None:
    """Over readings drawn from one law, the likelihood ratio of another averages at most 1."""
    channel, (of_source, of_channel) = pair.channel, pair.split(member)
    data = {name: np.array(getattr(row, name)) for name in channel.columns if name != "y"}
    rng = np.random.default_rng(0)
    try:
        x = np.ravel(pair.source.draw(of_source, (1,), rng))[0]
        drawn = SimpleNamespace(y=1.0 * channel.draw(of_channel, np.full(_DRAWS, x), rng, **data))
    except (NotImplementedError, TypeError, ValueError):  # a fit does not need to draw
        return
    vars(drawn).update(data)
    values = vars(of_channel) | {"X": np.array(x, float)}
    domains = {name: domain for name, domain in channel.parameters.items() if name in pair.priors}
    own = channel.log_likelihood(of_channel, drawn, values["X"])
    for (name, domain), factor in product((domains | {"X": pair.source.support}).items(), _FACTORS):
        moved = values[name] * factor
        if domain.excludes(moved := np.rint(moved) if domain.whole else moved):
            continue
        other = SimpleNamespace(**values | {name: moved})
        ratios = np.exp(channel.log_likelihood(other, drawn, other.X) - own)
        # The last term allows for readings too rare to have been drawn.
        if ratios.mean() > 1 + 7 * ratios.std() / math.sqrt(_DRAWS) + 30 / _DRAWS:
            raise ValueError(
                f"{type(channel).__name__}.log_likelihood is not the law that its draw follows; "
                f"check both, and keep every normalising term that depends on {name}"
            )
