"""Each position's law of X under a fit."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Generic, TypeAlias, cast

import numpy as np

from cmix import pieces
from cmix._data.containers import PLAIN
from cmix._data.layout import Layout, sample_shape
from cmix._data.positions import Positions
from cmix._data.ragged import Long
from cmix._data.readings import Readings
from cmix._data.summaries import CLEAN, pick
from cmix._decision.averaging import Members, Need, Statistic
from cmix._decision.laws import Blend, Kind, Law, moments
from cmix._decision.losses import check_level
from cmix._fit import rankings, record
from cmix._fit.engines import Fitted, Groups, Weighed, of_members, singles
from cmix._fit.error_rates import bounded, null_rules, qvalues, sign_rules
from cmix._fit.rankings import Ranks
from cmix._fit.result_types import Result_co
from cmix._inference.members import Weights
from cmix._mixture.mixture import Mixture
from cmix._mixture.rule import Rule
from cmix._stored import record as stored_record
from cmix._typing import Array, DType, Foreign, Generator, Named, Real
from cmix.families.base import Family

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from pandas import DataFrame

    from cmix._fit.fitted import Fit

_FLOAT = np.dtype(float)
_FEW_LEVELS = 16
_SAMPLE_BLOCK = 2**15  # terms at a time; larger temporaries fault in fresh pages
_DRAWN = 2**21  # values at a time, for ranks
_FEW_DRAWS = 4  # share a block, and so the work that depends on the rows alone

Size: TypeAlias = int | Sequence[int]
Seed: TypeAlias = "int | Sequence[int] | np.random.SeedSequence | Generator | None"

# Fills an array (draws, positions) at one sequence's rows. A second generator chooses members.
Sampler: TypeAlias = Callable[[Named, Array, Generator, Generator], None]


class Posterior(Generic[Result_co]):
    """The law of the clean value at each position. Nothing is computed until it is asked for.

    Results have the readings' shape and container, and are missing where the readings are.
    """

    def __init__(self, fit: "Fit", positions: Positions) -> None:
        self._fit, self._positions = fit, positions
        self._family, self._mixtures = fit._declared, fit._mixtures

    @property
    def fit(self) -> "Fit":
        """The fit that this law comes from."""
        return self._fit

    def mean(self) -> Result_co:
        """The posterior means."""
        return self._each(moments.mean, "mean")

    def std(self) -> Result_co:
        """The posterior standard deviations."""
        return self._each(moments.std, "spread")

    def pmf(self, x: "ArrayLike") -> Result_co:
        """P(X = x). `x` broadcasts against the positions."""
        return self._at(lambda law, x: law.pmf(x), x)

    def pdf(self, x: "ArrayLike") -> Result_co:
        """The density of X's continuous part, which leaves out any value that has a `pmf`.

        `x` broadcasts against the positions.
        """
        family = self._family
        integrated = self._fit.method == "mixture" and family.priors and not family.countable

        def density(law: Law, x: Real) -> Array:
            return law.pdf_of_nodes(x) if integrated and isinstance(law, Blend) else law.pdf(x)

        return self._at(density, x)

    def cdf(self, x: "ArrayLike") -> Result_co:
        """P(X ≤ x). `x` broadcasts against the positions."""
        return self._at(lambda law, x: law.cdf(x), x)

    def sf(self, x: "ArrayLike") -> Result_co:
        """P(X > x). `x` broadcasts against the positions."""
        return self._at(lambda law, x: law.sf(x), x)

    def ppf(self, q: "ArrayLike") -> Result_co:
        """The smallest x with P(X ≤ x) ≥ q, for 0 < q < 1. `q` broadcasts against the positions."""
        levels, positions = self._positions.beside("q", q, widen=True)
        if levels.ndim == 0:
            level = check_level("q", np.asarray(levels).item())
            dtype = self._family.clean_dtype(self._positions.dtype)
            rules = [(part, Rule.of_quantile(one, level)) for part, one in self._mixtures]
            return self._applied(rules, dtype)
        shape = _broadcast("q", levels, self._positions.layout)
        distinct = np.asarray(np.unique(levels))
        if distinct.size > _FEW_LEVELS:  # a pass for each would cost more than one by position
            for end in distinct[[0, -1]]:
                check_level("q", end.item())
            with np.errstate(all="ignore"):
                rules = self._rules(lambda law, q: law.quantile(q), "root")
                return positions.with_column(CLEAN, levels.astype(float), shape).apply(
                    rules, _FLOAT
                )
        plain: Posterior[Foreign] = type(self)(self._fit, positions.contained(PLAIN))
        quantiles = np.empty(shape if 0 in shape else ())
        for level in distinct:
            quantiles = np.where(levels == level, plain.ppf(level), quantiles)
        return positions.container.wrap(quantiles.astype(float), _FLOAT)

    def interval(self, level: float = 0.95) -> tuple[Result_co, Result_co]:
        """The lower and upper ends of equal-tailed intervals that hold at least `level`."""
        level = check_level("level", level)
        return self.ppf((1 - level) / 2), self.ppf((1 + level) / 2)

    @np.errstate(all="ignore")
    def null_probability(self) -> Result_co:
        """The probability that X is exactly the null value. The family needs a null."""
        return self._applied(null_rules(self._mixtures))

    @np.errstate(all="ignore")
    def lfsr(self) -> Result_co:
        """The local false sign rate: the lesser of P(X ≤ c) and P(X ≥ c).

        Here c is the null value if the family has one, and otherwise 0. So it is 0 for
        rates and shares that have no null: compare those with a value by `cdf`.
        """
        return self._applied(sign_rules(self._mixtures))

    @np.errstate(all="ignore")
    def discoveries(self, fdr: float = 0.05) -> Result_co:
        """A mask of the most positions in each sequence whose mean null probability is ≤ `fdr`.

        Positions with equal null probabilities are taken together or not at all. The family needs
        a null. Under `sources.Flexible` the probabilities are first raised, by up to a half, to
        those under the greatest share of nulls that the readings allow.
        """
        fdr = check_level("fdr", fdr)
        null = self._positions.flat(null_rules(self._mixtures, fdr), _FLOAT)
        if self._positions.readings.frequency is not None or self._fit._is_by:
            return self._positions.wrap(self._qvalues(null) <= fdr, np.dtype(bool))
        ranked = np.sort(null := bounded(self._family, null), axis=1)
        threshold = last_discovery(ranked, ranked, np.arange(1, ranked.shape[1] + 1), fdr)
        return self._positions.wrap(null <= threshold, np.dtype(bool))

    @np.errstate(all="ignore")
    def sample(self, size: Size = (), rng: Seed = None) -> Result_co:
        """Draws whole clean sequences, each from one θ: an array of shape `size` + y's shape.

        `sources.Flexible` has no θ, and draws the positions independently.
        """
        front, rng = sample_shape(size), np.random.default_rng(rng)
        self.mean()  # refuses readings that no member allows
        samplers = ((sampler_of(one), rng) for one in singles(self._mixtures))
        dtype = self._family.clean_dtype(self._positions.dtype)
        return draw_sequences(self._positions, samplers, front, dtype, rng)

    @np.errstate(all="ignore")
    def table(self, level: float = 0.95) -> "DataFrame":
        """A DataFrame with a row for each position, under the readings' labels.

        Its columns are `reading`, on X's scale; `estimate` and `sd`, the posterior's mean and
        standard deviation; and `low` and `high`, the ends of its `level` interval. A real X adds
        `lfsr`. A null adds `null_probability`, and `qvalue`, the least `fdr` at which the position
        is among the `discoveries`. It is of polars if the readings were, and otherwise of pandas.
        """
        from cmix._fit import tables

        return tables.table(self, level)

    @np.errstate(all="ignore")
    def ranks(
        self, level: float = 0.95, rng: Seed = 0, *, draws: int | None = None
    ) -> Ranks[Result_co]:
        """The `mean`, `low` and `high` of each X's rank in its sequence. 1 is the largest.

        Args:
            level: The probability that each interval holds.
            rng: A seed or a generator.
            draws: Of whole sequences; by default 8,192, down to 400 for many positions.
        """
        level, plain = check_level("level", level), self._plain()
        draws = rankings.draws_for(draws, self._size, 2**23, 400, 2**13)
        within = plain._positions.readings.within_sequences
        blocks = (within(rankings.ranked, block) for block in plain._draws(draws, rng))
        return Ranks(*map(self._wrapped, rankings.ranks(blocks, draws, level)))

    @np.errstate(all="ignore")
    def probability_best(
        self, within: "ArrayLike | None" = None, rng: Seed = 0, *, draws: int | None = None
    ) -> Result_co:
        """The chance that each X is the largest in its sequence. Equal X share it.

        Args:
            within: A label for each position. Then X is compared only with those of its label.
            rng: A seed or a generator.
            draws: Of whole sequences; by default 32,768, down to 1,000 for many positions.
        """
        groups, plain = rankings.groups_of(within, self._positions.in_memory()), self._plain()
        draws = rankings.draws_for(draws, self._size, 2**24, 1000, 2**15)
        return self._wrapped(rankings.probability_best(plain._draws(draws, rng), draws, groups))

    def _qvalues(self, null: Array) -> Array:
        readings = self._positions.readings
        frequency = [] if readings.frequency is None else [readings.frequency]
        return readings.within_sequences(partial(qvalues, self._family), null, *frequency)

    @property
    def _size(self) -> int:
        return math.prod(self._positions.layout.shape)

    def _plain(self) -> "Posterior[Array]":
        """This law with its readings in memory, and its results as plain arrays."""
        return Posterior(self._fit, self._positions.in_memory().contained(PLAIN))

    def _wrapped(self, flat: Array) -> Result_co:
        return self._positions.in_memory().wrap(flat, _FLOAT)

    def _draws(self, draws: int, rng: Seed) -> Iterator[Array]:
        """Blocks of `sample`, as (draws, slices, positions)."""
        positions, rng = self._positions, np.random.default_rng(rng)
        layout, step = positions.layout, max(_DRAWN // max(self._size, 1), _FEW_DRAWS)
        if positions.readings.frequency is not None:
            raise ValueError("ranks compare single positions; repeat the rows, without frequency=")
        self.mean()  # refuses readings that no member allows
        sizes = [min(step, draws - start) for start in range(0, draws, step)]
        if self._fit._batch_shape and all(of_members(group) for _, group in self._mixtures):
            yield from _draw_slices(positions.readings.by_position(), self._mixtures, sizes, rng)
            return
        samplers = [(sampler_of(one), rng) for one in singles(self._mixtures)]
        for size in sizes:
            block = draw_sequences(positions, samplers, (size,), _FLOAT, rng)
            block = block.transpose(0, *(1 + dim for dim in layout.order or range(block.ndim - 1)))
            yield block.reshape(size, layout.slices, layout.length)

    def _rules(
        self, statistic: Statistic, kind: Kind = "size", need: Need | None = None
    ) -> list[tuple[slice, Rule]]:
        return [
            (part, Rule.of_law(mixture, statistic, kind, need)) for part, mixture in self._mixtures
        ]

    def _each(self, statistic: Statistic, kind: Kind, dtype: DType = _FLOAT) -> Result_co:
        return self._applied(self._rules(statistic, kind), dtype)

    @np.errstate(all="ignore")
    def _applied(self, rules: list[tuple[slice, Rule]], dtype: DType = _FLOAT) -> Result_co:
        return self._positions.apply(rules, dtype)

    @np.errstate(all="ignore")
    def _at(self, statistic: Callable[[Law, Real], Array], x: "ArrayLike") -> Result_co:
        values, positions = self._positions.beside("x", x, widen=True)
        values = (values if values.ndim else np.asarray(values)).astype(float)
        if values.ndim == 0 and values == values:
            rules = self._rules(lambda law: statistic(law, values.item()), need=Need.CDFS)
            return self._positions.apply(rules, _FLOAT)
        shape = _broadcast("x", values, self._positions.layout)
        return positions.with_column(CLEAN, values, shape).apply(
            self._rules(statistic, need=Need.CDFS), _FLOAT
        )

    def __reduce__(self) -> tuple[object, ...]:
        positions = record.position_fields(self._positions, self._family)
        return stored_record("Posterior", fit=self._fit, positions=positions)

    def __repr__(self) -> str:
        from cmix._fit import printing

        return printing.posterior_as_text(self)

    def _repr_html_(self) -> str:
        from cmix._fit import printing

        return printing.posterior_as_html(self)


def _broadcast(name: str, values: Array, layout: Layout) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(values.shape, layout.shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {values.shape}, which does not broadcast against the positions' "
            f"{layout.shape}; for every {name} at every position, give it axes of its own in front"
        ) from None


def last_discovery(ranked: Array, masses: Array, numbers: Array, fdr: float) -> Array:
    """Each slice's greatest null probability that is a discovery, (B, 1); −1 if none is.

    `ranked` are the sorted null probabilities, `masses` those times how often each occurs, and
    `numbers` how many positions there are up to each.
    """
    within = np.cumsum(masses, axis=1) <= fdr * numbers
    within[:, :-1] &= ranked[:, :-1] != ranked[:, 1:]
    return ranked.max(axis=1, keepdims=True, where=within, initial=-1)


def draw_sequences(
    positions: Positions,
    samplers: Iterable[tuple[Sampler, Generator]],
    front: tuple[int, ...],
    dtype: DType,
    rng: Generator,
) -> Foreign:
    """Clean sequences of shape `front` + y's shape, from one sampler for each slice."""
    readings, layout = positions.readings.by_position(), positions.layout
    if positions.axis is None and layout.order:  # a seed's draws must not follow the memory order
        positions = positions.with_column("y", layout.restore(readings.columns["y"]), layout.shape)
        readings = positions.readings
    draws = np.empty((int(np.prod(front)), *readings.shape))
    for b, (sampler, chooser) in enumerate(samplers if draws.size else ()):
        rows, (place, some) = readings.sequence(b)
        if (out := draws[:, place, some]).size:
            sampler(rows, out, rng, chooser)
            draws[:, place, some] = out
    if readings.missing is not None:
        draws[:, readings.missing] = np.nan
    else:
        draws = draws.astype(dtype, copy=False)
    return positions.wrap(draws.reshape(*front, *readings.shape), dtype)


def _draw_slices(
    readings: Readings, groups: Groups, sizes: list[int], rng: Generator
) -> Iterator[Array]:
    """Blocks of draws, (size, *readings.shape), with each group's slices drawn together."""
    prepared = []
    for slices, group in groups:
        mixture = cast(Mixture, group)
        members, weights, *_ = mixture.posterior
        sets = np.arange(slices.stop - slices.start) if mixture.which is None else mixture.which
        values = {n: np.broadcast_to(v, weights.shape + v.shape[2:]) for n, v in members.items()}
        prepared.append((slices, mixture.family, values, weights.cumsum(axis=1), sets))
    for size in sizes:
        block = np.full((size, *readings.shape), np.nan)
        for slices, family, values, ends, sets in prepared:
            length = readings.part(slices).shape[1]
            step = max(2 * _SAMPLE_BLOCK // max(size * length, 1), 1)
            for first in range(0, sets.size if length else 0, step):
                some = sets[first : first + step] % len(ends)  # one set may serve all slices
                own = slice(slices.start + first, slices.start + first + some.size)
                part, levels = readings.part(own), rng.random((some.size, size)) * ends[some, -1:]
                chosen = np.array(list(map(np.searchsorted, ends[some], levels)))
                drawn = {name: v[some[:, None], chosen] for name, v in values.items()}
                laws = family.conditional(*Members(family, drawn, chosen).arguments(part.columns))
                x = pieces.draw(laws, (some.size, size, part.shape[1]), rng).swapaxes(0, 1)
                if isinstance(readings, Long):
                    places, padding = readings.places(own)
                    block[:, 0, places[~padding]] = x[:, ~padding]
                else:
                    block[:, own] = x
        if readings.missing is not None:
            block[:, readings.missing] = np.nan
        yield block


def sampler_of(inference: Weighed) -> Sampler:
    """That of one sequence. A mixture's leaves its summary behind, which may be large."""
    if mixture := of_members(inference):
        return partial(_draw, mixture.family, mixture.posterior)
    return lambda rows, out, rng, _: cast(Fitted, inference).draw(rows, out, rng)


def _draw(
    family: Family, posterior: Weights, rows: Named, out: Array, rng: Generator, chooser: Generator
) -> None:
    members, weights, *_ = posterior
    terms = max(1, _SAMPLE_BLOCK // (1 if family.alphabet is None else family.alphabet.size))
    step = max(terms // out.shape[1], _FEW_DRAWS)
    width = max(1, terms // min(step, len(out)))
    for start in range(0, len(out), step):
        draws = out[start : start + step]
        chosen = chooser.choice(weights.size, (len(draws), 1), p=weights[0])
        chosen = chosen[:1] if weights.size == 1 else chosen
        some = Members(family, {name: v[0, chosen] for name, v in members.items()}, chosen)
        for first in range(0, out.shape[1], width):
            part = slice(first, first + width)
            laws = family.conditional(*some.arguments(pick(rows, slice(1), part)))
            block = draws[:, None, part]
            block[:] = pieces.draw(laws, block.shape, rng)
