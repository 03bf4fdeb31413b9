"""Any source on finitely many values, through any channel, both in scipy's words."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from types import EllipsisType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cmix._priors import Continuous, Discrete
from cmix._priors.scipy_laws import ScipyLaw, is_distribution
from cmix._stored import Fields
from cmix._stored.laws import mended
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.domains import COUNTS, REALS, Column, Domain
from cmix.families.base import Family
from cmix.families.finite import each_member, typical_member
from cmix.families.levels import atoms_of, checked_alphabet
from cmix.pieces import Piece
from cmix.special import logsumexp

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_INTEGERS = Domain(-COUNTS.high, COUNTS.high, "a whole number", whole=True)
_WAYS = ("arrays", "each x")  # of calling a channel with arrays of parameters

_TRIED = "found by trial"  # a stored field, which no parameter can be called


class Custom(Family):
    """X is one of `support`, drawn from `source`, and the reading is drawn from `channel`.

    Both functions get the parameters as `p.name`. They are called with arrays if that gives the
    same answers as calling them with numbers, which is far slower.

    Args:
        source: `source(p)` returns one probability for each value of `support`, or a scipy
            distribution, whose pmf or pdf at those values is then rescaled to sum to 1.
        channel: `channel(x, p)` returns the scipy distribution of the reading of x.
        support: The values of X. The columns of an array loss follow their order.
        **parameters: A number or a prior for each parameter.
    """

    settings = ("source", "channel", "support")
    alphabet: Array
    _way = "arrays"  # the quickest of `_WAYS` that is right; it matters only if `_takes_arrays`

    def __init__(
        self,
        source: Callable[[Theta], object],
        channel: Callable[[Any, Theta], object],
        support: "ArrayLike",
        **parameters: object,
    ) -> None:
        for name, function in (("source", source), ("channel", channel)):
            if not callable(function) or is_distribution(function):
                raise TypeError(f"{name} must be a function of the parameters p, not {function!r}")
        self.source, self.channel = source, channel
        self.support = self.alphabet = checked_alphabet("support", support)
        self.parameters = dict.fromkeys(parameters, REALS)
        typical = typical_member(self, parameters)
        trials = {
            name: _three_values(self.coordinates(name, v)[name]) for name, v in parameters.items()
        }
        laws = [self._channel(x, SimpleNamespace(**typical)) for x in self.support.tolist()]
        # Other members may reach readings that the typical one cannot.
        others = [
            self._channel(x.item(), SimpleNamespace(**typical | {name: value}))
            for name, values in trials.items()
            for value in values[[0, -1]].tolist()
            for x in (self.support.min(), self.support.max())
        ]
        self.columns = {"y": Column(_reading_domain(laws + others))}
        super().__init__(**parameters)
        readings = np.array([law.ppf(0.4) for law in (laws[0], laws[-1])], dtype=float)
        way = self._quickest_way(trials, readings)
        vars(self).update(_takes_arrays=way is not None, _way=way or self._way)

    def _fields(self) -> Fields:
        way = self._way if self._takes_arrays else None
        tried = {"readings": tuple(self.columns["y"].domain), "way": way}
        return super()._fields() | {_TRIED: tried}

    @classmethod
    def _restored(cls, fields: Fields) -> Self:
        """The constructor would try the functions again, which is slow for a worker's task."""
        if _TRIED not in mended(fields):
            return super()._restored(fields)
        family, tried = cls.__new__(cls), fields.pop(_TRIED)
        own = {name: fields.pop(name) for name in cls.settings}
        own |= {"alphabet": own["support"], "parameters": dict.fromkeys(fields, REALS)}
        own["columns"] = {"y": Column(Domain(*tried["readings"]))}
        vars(family).update(own, _takes_arrays=bool(tried["way"]), _way=tried["way"])
        family._assign(fields)
        return family

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return logsumexp(self._log_joint(theta, rows.y), axis=0)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        return [atoms_of(self.support, self._log_joint(theta, rows.y))]

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        p = SimpleNamespace(**each_member(theta)[0][0])
        places = np.asarray(rng.choice(self.support.size, size, p=np.exp(self._log_source(p))))
        y = np.empty(size, np.int64 if self.columns["y"].domain.whole else float)
        for place in np.unique(places):
            law = self._channel(self.support[place].item(), p)
            y[places == place] = law.draw(np.count_nonzero(places == place), rng)
        return self.support[places], y

    def _log_joint(self, theta: Theta, y: Array) -> Array:
        """ln P_θ(x, y), with x on a new first axis, since NumPy is slow along a short last one."""
        return (
            self._on_arrays(theta, y, self._way)
            if self._takes_arrays
            else self._on_numbers(theta, y)
        )

    def _on_arrays(self, theta: Theta, y: Array, way: str) -> Array:
        def own(index: tuple[EllipsisType | None, ...] = ()) -> Theta:
            # A user's function may change its arguments in place.
            return SimpleNamespace(**{n: np.array(v)[index] for n, v in vars(theta).items()})

        log_source = self._log_source(own(np.s_[..., None]))
        axes = max(map(np.ndim, [y, *vars(theta).values()]))
        x = self.support.reshape(-1, *[1] * axes)
        if way == "each x":
            terms = [self._channel(one, own()).log_density(y) for one in self.support.tolist()]
            log_channel = np.array(np.broadcast_arrays(*terms, x[0])[:-1])
        else:
            log_channel = self._channel(x.copy(), own()).log_density(y)
        log_source = log_source.reshape((1,) * (axes + 1 - log_source.ndim) + log_source.shape)
        return np.ascontiguousarray(log_source.transpose(-1, *range(axes))) + log_channel

    def _on_numbers(self, theta: Theta, y: Array) -> Array:
        calls, member = each_member(theta)
        table = {name: np.array([call[name] for call in calls]) for name in vars(theta)}
        member, y = np.broadcast_arrays(member, y)
        places = np.argsort(member, axis=None, kind="stable").reshape(len(calls), -1)
        log_joint = np.empty((self.support.size, y.size))
        log_sources = [self._log_source(SimpleNamespace(**call)) for call in calls]
        log_joint[:, places] = np.transpose(log_sources)[..., None]
        left = np.ones(len(calls), bool)
        while left.any():  # members that agree in what the channel reads share its slow calls
            first = int(left.argmax())
            p, read = _watched(calls[first])
            laws = [self._channel(x, p) for x in self.support.tolist()]
            alike = left.copy()
            for name in read if read <= table.keys() else table:  # as after vars(p) or a copy
                alike &= table[name] == table[name][first]
            alike[first] = True  # even if it holds a NaN
            own = places[alike].ravel()
            log_joint[:, own] += [law.log_density(y.flat[own]) for law in laws]
            left &= ~alike
        return log_joint.reshape(-1, *y.shape)

    @np.errstate(all="ignore")
    def _quickest_way(self, trials: dict[str, Array], readings: Array) -> str | None:
        theta = self.complete({name: trials[name][None, :, None] for name in self.priors})
        expected = self._on_numbers(theta, readings[None, None])
        for way in _WAYS:
            with suppress(TypeError, ValueError, LookupError, AttributeError):
                found = self._on_arrays(theta, readings[None, None], way)
                if np.allclose(np.broadcast_to(found, expected.shape), expected, 1e-10, 1e-10):
                    return way
        return None

    def _channel(self, x: Real, p: Theta) -> ScipyLaw:
        law = self.channel(x, p)
        if not is_distribution(law):
            raise TypeError(f"channel(x, p) must return a scipy.stats distribution, not {law!r}")
        return ScipyLaw(law)

    def _log_source(self, p: Theta) -> Array:
        source: Any = self.source(p)
        if is_distribution(source):
            log_masses = ScipyLaw(source).log_density(self.support)
            log_total = np.asarray(logsumexp(log_masses, axis=-1))[..., None]
            if np.isneginf(log_total).all():
                raise ValueError(
                    f"source(p) is {ScipyLaw(source)!r}, which has no mass on support; "
                    "list the values that it can take"
                )
            return log_masses - log_total
        if not isinstance(source, np.ndarray) or source.ndim > 4:  # a list of entries
            source = np.concatenate(np.broadcast_arrays(*map(np.atleast_1d, source)), axis=-1)
        valid = source.shape[-1:] == self.support.shape and (source >= 0).all()
        if not valid or np.abs(source.sum(axis=-1) - 1).max() > 1e-6:
            raise ValueError(
                f"source(p) must return {self.support.size} probabilities that sum to 1, one for "
                f"each value of support, but returned {source!r}"
            )
        with np.errstate(divide="ignore"):
            return np.log(source / source.sum(axis=-1, keepdims=True))


def _watched(values: Mapping[str, object]) -> tuple[SimpleNamespace, set[str]]:
    """A namespace of these values, and the set of the names that have been read from it."""
    read: set[str] = set()

    class Parameters(SimpleNamespace):
        def __getattribute__(self, name: str) -> object:
            read.add(name)
            return super().__getattribute__(name)

    return Parameters(**values), read


def _three_values(prior: object) -> Array:
    """A low, a middling and a high value of a parameter with this prior, or this known value."""
    if isinstance(prior, Continuous):
        return prior.ppf(np.array([0.1, 0.5, 0.9]))
    values = np.sort(prior.window(3).values) if isinstance(prior, Discrete) else np.array([prior])
    return values[[0, values.size // 2, -1]]


def _reading_domain(laws: list[ScipyLaw]) -> Domain:
    if not all(law.discrete and float(law.ppf(0.5)).is_integer() for law in laws):
        return REALS
    return COUNTS if min(law.support()[0] for law in laws) >= 0 else _INTEGERS
