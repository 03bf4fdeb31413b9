"""A flexible source's components, as a channel shows them."""

import enum
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cmix import channels
from cmix._core import collapsed, count_components, dictionary, normal_rows
from cmix._data.summaries import Summary, pick
from cmix._lazy import once
from cmix._mixture.flexible import backgrounds, student
from cmix._mixture.flexible.links import ceiling, link_of
from cmix._typing import Array, Named, Rows, Theta
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.pieces import Piece, Point
from cmix.sources.beta import shapes
from cmix.sources.flexible import Flexible

TOL = 1e-3
_BLOCK = 2**15  # terms at a time; larger temporaries fault in fresh pages
_FEW, _SWAYED = 12, 20  # readings
FAINT = 1e-7  # more than the mass of any component in the far tail
_SHARP = 1e100  # the shape of a component that stands for the null
_NOWHERE, _NEW = np.zeros((1, 1)), np.zeros((1, 1), np.uint8)


class Compiled(enum.IntEnum):
    """What the kernels find for each row. Those of counts have no tail probabilities."""

    LIKELIHOODS, MEAN, STD, NULL_PROBABILITY, CDF, SF, LFSR, QUANTILE = range(8)


class Scales(NamedTuple):
    """What the readings of one sequence show of X, on the link's scale. See `dictionary`."""

    centre: float
    fine: float
    least: float
    bulk: float
    reach: float
    low: float
    high: float
    narrowest: float
    readings: float
    central: float


class Linked(NamedTuple):
    """Raw estimates on the link's scale, their errors, and the counts of the rows that tell.

    One precise reading among few shows nothing of X's spread, so its error is `raised`.
    """

    z: Array
    s: Array
    raised: Array
    counts: Array

    @classmethod
    def of(cls, z: Array, s: Array, counts: Array) -> "Linked":
        if not (few := counts.sum(axis=1, keepdims=True) < _SWAYED).any():
            return cls(z, s, s, counts)
        return cls(z, s, np.maximum(s, few / ceiling(1 / s, counts)), counts)

    def scales(self, null: float) -> Array:
        return dictionary.survey(self.z, self.raised, self.counts, null)


class Model:
    """A flexible source through a channel.

    Attributes:
        atoms: How many components are a null: 0 or 1.
        kind: The channel's class, if it is one of cmix's with just its usual two columns.
        estimated: The channel, if it is normal noise with `df`.
        over_backgrounds: The channel, if it is Poisson with just each position's own background.
        compiled: What kernels find for that channel; the rest follows from `pair`.
        single: Whether `tol` lets them work in single precision.
    """

    def __init__(self, family: Family, tol: float | None = None) -> None:
        assert isinstance(family, Compound) and isinstance(family._source, Flexible)
        source, channel = family._source, family.channel
        if channel.free:
            raise ValueError(
                f"a Flexible source could imitate any noise, so {' and '.join(channel.free)} of "
                f"channel={channel!r} cannot be learnt with it; give a number, or name a source"
            )
        if type(channel).rough is channels.Channel.rough:
            raise TypeError(
                f"Flexible places its components by raw estimates of X, so {type(channel).__name__}"
                " must define rough(rows); write it, or name a source"
            )
        if source.null is not None and channel.accepts.excludes(source.null):
            raise ValueError(
                f"null={source.null!r} cannot pass through channel={channel!r}; give "
                f"{channel.accepts.noun}"
            )
        self.channel, self.link, self.null = channel, link_of(channel), source.null
        self.unimodal, self.kind = source.unimodal, _built_in(channel)
        self.compiled = range(0)
        self.estimated = channel if type(channel) is channels.Normal and channel.noise_law else None
        self.over_backgrounds = backgrounds.channel_of(channel)
        self.has_background = isinstance(channel, channels.Poisson) and bool(
            channel.has_counts or np.any(channel.known.get("background", 0))
        )
        # With heavier tails, an sd feels outliers that the kernel's nodes do not reach.
        light = self.kind is channels.StudentT and np.all(channel.known["tails"] >= 2)
        if self.kind is channels.Normal or self.estimated or light:
            self.compiled = range(len(Compiled))
        elif self.over_backgrounds or (
            self.kind in (channels.Poisson, channels.Binomial) and not any(channel.known.values())
        ):
            self.compiled = range(Compiled.CDF)
        self.tol = tol or TOL
        self.single = self.tol >= 1e-4
        self.atoms = int(self.null is not None)
        self.null_place = math.nan if self.null is None else self.link.place(self.null)

    @once
    def pair(self) -> Compound:
        """The family whose members are the components."""
        return Compound(self.link.source, self.channel)

    def rough(self, rows: Named) -> tuple[Array, Array]:
        found = self.channel.rough(SimpleNamespace(**rows))
        assert found is not None
        return found

    def telling(self, summary: Summary) -> Array:
        """The counts, with 0 for rows that say nothing."""
        return np.where(self.rough(summary.rows)[1] < math.inf, summary.counts, 0.0).copy("C")

    def linked(self, summary: Summary) -> "Linked":
        x, error, counts = np.empty((3, *summary.counts.shape))
        x[:], error[:] = self.rough(summary.rows)
        counts[:] = np.where(error < math.inf, summary.counts, 0)
        z, s = self.link.rough(x, error, counts)
        if not (counts.all() and s.all()):
            z, s = _regular(z, s, counts > 0, self.null_place)
        return Linked.of(z, s, counts)

    def survey(self, summary: Summary) -> Array:
        """Each sequence's `Scales`."""
        return self.linked(summary).scales(self.null_place)

    def components(self, scales: Array) -> tuple["Components", Array]:
        """The components for these scales, and their prior masses."""
        centres, widths, masses = dictionary.components(
            scales, self.null is not None, math.isfinite(self.null_place), self.unimodal
        )
        readings = scales[:, Scales._fields.index("readings"), None].clip(1)
        if readings.min() < _FEW:
            # Wide gamma and beta laws pile up at the ends, and a few counts of 0 would be taken
            # for that. One reading gets Jeffreys' half event instead.
            events = 0.5 * (_FEW / readings - 1).clip(0) / (_FEW - 1)
            moved = self.link.with_events(centres, widths, events)
            ordinary = (events > 0) & (widths > 0) & (masses > FAINT)
            centres, widths = np.where(ordinary, moved, (centres, widths))
        return Components(self, centres, widths), masses


def _built_in(channel: channels.Channel) -> type[channels.Channel] | None:
    plain = len(channel.columns) == 2 and getattr(channels, type(channel).__name__, None)
    return type(channel) if plain is type(channel) else None


def _regular(z: Array, s: Array, used: Array, null: float) -> tuple[Array, Array]:
    """Finite numbers in the rows not used, and a small error for exact readings."""
    ends = [
        end(z, axis=1, keepdims=True, where=used, initial=start)
        for end, start in ((np.min, math.inf), (np.max, -math.inf))
    ]
    size = np.fmax(ends[1], null) - np.fmin(ends[0], null)
    size = np.where(size > 0, size, abs(ends[0]))
    small = s.min(axis=1, keepdims=True, where=used & (s > 0), initial=math.inf)
    small = np.where(small < math.inf, small, np.where(size > 0, 1e-4 * size, 1))
    return np.where(used, z, 0), np.where(used & (s > 0), s, small)


class Components(NamedTuple):
    """U sets of K components, by their centres and widths on the link's scale. A null is first."""

    model: Model
    centres: Array
    widths: Array

    def take(self, sets: Array | slice) -> "Components":
        return Components(self.model, self.centres[sets], self.widths[sets])

    def blocks(self, rows: Named) -> Iterator[tuple[slice, slice]]:
        """Sets and rows, so few at a time that all their terms may be held."""
        (sets, size), length = self.centres.shape, length_of(rows)
        row_step = max(min(length, _BLOCK // size), 1)
        set_step = max(_BLOCK // (size * row_step), 1)
        for start in range(0, sets, set_step):
            for first in range(0, length, row_step):
                yield slice(start, start + set_step), slice(first, first + row_step)

    def likelihood(self, rows: Named, exact: bool = True) -> Array:
        """Positive numbers, (U, R, K), that in each row are in proportion to the likelihoods."""
        if self.model.compiled:
            return self.compiled(Compiled.LIKELIHOODS, rows, self.widths, _NEW, _NOWHERE, exact)
        terms = np.empty((len(self.centres), length_of(rows), self.centres.shape[1]))
        for sets, some in self.blocks(rows):
            terms[sets, some] = self.take(sets).log_likelihood(pick(rows, sets, some))
        collapsed.exponentiate(terms)
        return terms

    def compiled(
        self,
        wanted: Compiled,
        rows: Named,
        totals: Array,
        fitted: Array,
        x: Array,
        exact: bool = False,
    ) -> Array:
        """What a kernel finds for each row, at x. Unless `exact`, it need only hold `tol`."""
        model, centres, widths = self
        y, null = rows["y"], model.null
        if not (y.size and x.size):
            return np.empty((len(centres), 0))
        if model.estimated or model.kind is channels.StudentT:
            own = centres, widths, totals
            return student.evaluate(wanted, model.channel, own, rows, fitted, x, model.tol)
        if model.kind is channels.Normal:
            noise, single = model.channel.known["noise"], model.single and not exact
            return normal_rows.evaluate(
                wanted, centres, widths, totals, y, rows["se"], noise, fitted, x, single
            )
        theta, binomial = model.link.members(centres, widths), model.kind is channels.Binomial
        first, second = shapes(theta) if binomial else (theta.shape, theta.mean)
        if null is not None:
            first[:, 0] = max(_SHARP * null, 1 / _SHARP) if binomial else _SHARP
            second[:, 0] = max(_SHARP * (1 - null), 1 / _SHARP) if binomial else null
        if model.over_backgrounds:
            own = first, second, totals
            return backgrounds.evaluate(wanted, model.over_backgrounds, own, rows, fitted, x, null)
        amount = rows["trials" if binomial else "exposure"]
        ends = math.nan if null is None else null, model.tol / 2
        return count_components.evaluate(
            wanted, binomial, first, second, totals, y, amount, fitted, x, *ends
        )

    def log_likelihood(self, rows: Named) -> Array:
        """(U, R, K)."""
        model, (sets, size) = self.model, self.centres.shape
        theta, columns = self._arguments(rows)
        terms = np.empty((sets, size, length_of(rows)))
        terms[:, model.atoms :] = model.pair.log_likelihood(theta, columns)
        if model.null is not None:
            known = SimpleNamespace(**model.channel.known)
            terms[:, :1] = model.channel.log_likelihood(known, columns, np.asarray(model.null))
            if np.any(exact := model.channel.is_exact(known, columns)):  # a mass outweighs them
                np.copyto(terms[:, 1:], -math.inf, where=exact & (terms[:, :1] > -math.inf))
        return terms.swapaxes(1, 2)

    def conditional(self, rows: Named) -> list[Piece]:
        """X's law at each row under each component but the null, broadcasting to (U, K, R)."""
        return self.model.pair.conditional(*self._arguments(rows))

    def pieces(self, rows: Named, responsibilities: Array) -> list[Piece]:
        """X's law at each row, to be summed over the components but the null."""
        null, weights = self.model.null, responsibilities.swapaxes(1, 2)
        pieces, rest = self.conditional(rows), weights[:, self.model.atoms :].copy()
        for piece in pieces:
            piece.weight = piece.weight * rest
        return pieces if null is None else [Point(null, weights[:, :1] / rest.shape[1]), *pieces]

    def members(self, index: tuple[int | slice | None, ...]) -> dict[str, Array]:
        """Some components, as members of the model's `pair`."""
        own = vars(self.model.link.members(self.centres[index], self.widths[index]))
        names = self.model.pair._names.items()
        return {new: own[old] for new, (part, old) in names if part == "source"}

    def _arguments(self, rows: Named) -> tuple[Theta, Rows]:
        theta = self.model.pair.complete(self.members(np.s_[:, self.model.atoms :, None]))
        columns = {name: column[:, None] for name, column in rows.items()}
        return theta, SimpleNamespace(**columns)


def length_of(rows: Named) -> int:
    """R, for columns that broadcast to (U, R)."""
    lengths = [column.shape[1] for column in rows.values()]
    return max(lengths) if min(lengths) else 0
