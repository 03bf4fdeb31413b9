"""The `Compound` of a source with memory."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, NoReturn, Self, cast

import numpy as np

from cmix import channels
from cmix._data.checks import check_broadcasts
from cmix._data.containers import as_numbers
from cmix._data.layout import first_place, sample_shape
from cmix._data.summaries import Summary, scattered
from cmix._data.times import GAP, as_days, as_sequences, gaps_between
from cmix._priors import UNKNOWN, Choice, Discrete, Prior, typical_value
from cmix._priors.anchor import Anchor
from cmix._priors.continuous import Cauchy, LogNormal, Truncated
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Named, Real, Rows, Shape, Theta
from cmix.channels._additive import Additive
from cmix.domains import REALS, Column
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.sources import Chain, Walk
from cmix.sources.chain import LEVELS

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TIMING = ("time", "sequence")
_SAMPLE = 4096  # readings that anchor the default priors
_ROUNDING = 1e-13  # of the readings; a line with less scatter than this is exact
_CONSTANT = 3  # readings; so many that are all equal show that there is no noise
_TIES = 2  # that show readings to lie on unknown levels; rounding often makes one
_REACH = 3  # spreads and errors beyond the readings, within which unknown levels lie


class Ordered(Compound):
    """What `Compound` makes of a `Walk` or a `Chain`. Its series lie along the last axis."""

    _source: Walk | Chain

    def __init__(self, source: Walk | Chain, channel: channels.Channel) -> None:
        if isinstance(channel, channels.Channel):
            source = _within(source, channel)
        super().__init__(source, channel)
        for name, prior in self.priors.items():
            if isinstance(prior, Discrete) and prior.size == math.inf:
                raise ValueError(
                    f"{name} has infinitely many separate values, which a source with memory "
                    "cannot sum over; give it a cmix.Choice or a continuous prior"
                )
        # One number stands for a keyword that is not given.
        vars(self)["columns"] = {**self._channel.columns, **dict.fromkeys(TIMING, Column(REALS, 0))}
        if isinstance(channel, channels.Flip):
            vars(self)["default_loss"] = "zero_one"

    @property
    def alphabet(self) -> Array | None:  # type: ignore[override]
        return self.source.letters

    @property
    def reading_columns(self) -> Mapping[str, Column]:
        """The channel's. A float32 letter may lie just outside their range, so is checked later."""
        channel = self.channel
        if isinstance(channel, channels.Flip) and not channel.columns["y"].domain.whole:
            return {**channel.columns, "y": Column(REALS)}
        return channel.columns

    def for_data(self, names: Collection[str]) -> Self:
        channel = self.channel.for_data(names)
        source = cast("Walk | Chain", self.source)
        return self if channel is self.channel else type(self)(source, channel)

    def coordinates(self, name: str, value: object) -> Mapping[str, object]:
        if name == "levels":
            return self._source.coordinates(name, value)
        return super().coordinates(name, value)

    def _allowed(self, name: str, value: object) -> object:
        if name == "levels":
            return self.source._allowed(name, value)
        return super()._allowed(name, value)

    def complete(self, members: Mapping[str, Real]) -> Theta:
        theta = super().complete(members)
        if LEVELS[0] in members:
            theta.levels = np.sort(np.stack([members[name] for name in LEVELS], axis=-1))
        elif "levels" in self.parameters:
            theta.levels = self.levels
        return theta

    def named(self, members: Mapping[str, Array]) -> dict[str, Array]:
        theta = self.complete(members)
        return {name: getattr(theta, name) for name in self.free}

    def with_coordinate(self, name: str, entry: int) -> tuple[Family, str]:
        return self, LEVELS[entry]

    def split(self, theta: Theta) -> tuple[Theta, Theta]:
        """θ under the source's own names, and under the channel's."""
        source, channel = (self._of_part(part, vars(theta)) for part in ("source", "channel"))
        return SimpleNamespace(**source), SimpleNamespace(**channel)

    def log_likelihood(self, theta: Theta, rows: Rows) -> NoReturn:
        self.refuse("this calculation")

    def conditional(self, theta: Theta, rows: Rows) -> NoReturn:
        self.refuse("this calculation")

    def refuse(self, what: str, mend: str = "use a source without memory") -> NoReturn:
        """Raises for `what`, which takes positions one at a time."""
        kind = type(self._source).__name__
        raise ValueError(f"{what} needs independent positions, and a {kind} has memory; {mend}")

    def sample(
        self,
        size: int | Sequence[int],
        rng: "int | Generator | None" = None,
        **per_position: "ArrayLike",
    ) -> tuple[Array, Array]:
        """Draws `(x, y)`, with a series along the last axis. Every parameter must be known."""
        shape = sample_shape(size)
        if (time := per_position.get("time")) is not None:
            per_position["time"] = as_numbers("time", as_days(time))
        if (labels := per_position.get("sequence")) is not None:
            sequences = as_sequences(labels, len(shape), partial(as_numbers, "sequence"))
            per_position["sequence"] = sequences.numbers
        for name in TIMING:
            if per_position.get(name) is not None:
                check_broadcasts(name, np.asarray(per_position[name]), shape)
        return super().sample(size, rng, **per_position)

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        time, sequence = (columns.pop(name, np.zeros(())) for name in TIMING)
        gaps = gaps_between(
            time if time.size > 1 else None,
            np.broadcast_to(sequence, size or 1),
            self._source.whole_steps,
            lambda name, mask: first_place(name, mask)[0],
        )
        of_source, of_channel = self.split(theta)
        x = self._source.draw_paths(of_source, gaps, rng).reshape(size)
        return x, self._channel.draw(of_channel, x, rng, **columns)

    def default_priors(self, summary: Summary) -> Mapping[str, Value]:
        source, channel = self.source, self.channel
        if isinstance(source, Walk):
            anchor = _walk_anchor(summary, source.order, channel._parts["noise"]["noise"])
            noise = Choice([0.0]) if anchor.constant else LogNormal(anchor.noise, 1.0)
            return {"noise": noise, **source.default_priors(anchor)}
        assert isinstance(source, Chain)
        if isinstance(channel, Additive) and "noise" in channel.unknown:
            _refuse_ties(source, summary.rows)
        readings = _some_readings(summary)
        anchor = channel.anchor(readings, None, True)
        of_source: dict[str, Value] = {"switch": source._default_switch(_typical_gap(summary))}
        of_channel = dict(channel.default_priors(readings, anchor))
        values, noiseless = _pinned(summary, source, channel)
        if noiseless:
            of_channel["noise"] = Choice([0.0])
        if "levels" in self.unknown:
            of_source["levels"] = Choice(values) if values else _level(readings, anchor, channel)
        priors = {"source": of_source, "channel": of_channel}
        return {new: priors[p][old] for new, (p, old) in self._names.items() if old in priors[p]}

    def __repr__(self) -> str:
        return f"Compound(source={self.source!r}, channel={self.channel!r})"


def _within(source: Walk | Chain, channel: channels.Channel) -> Walk | Chain:
    """The source with the support that it has beside this channel."""
    if channel.noise_law:
        raise ValueError(
            f"a source with memory cannot learn {' and '.join(channel.noise_law)}; give a channel "
            "without them"
        )
    if isinstance(source, Walk):
        if type(channel) is not channels.Normal:
            raise ValueError(
                f"a Walk needs channel=channels.Normal(), not {channel!r}; transform the readings "
                "so that their noise is about normal, or use a Chain"
            )
        return source
    if source.letters is not None:
        return Chain(source.letters, source.switch)  # `given` may have fixed them since it was made
    source = source._with({})
    parameters = {**source.parameters, "levels": channel.accepts}
    vars(source).update(support=channel.accepts, parameters=parameters)
    return source


def _sample(size: int) -> Array:
    places = scattered(size, _SAMPLE)
    return np.arange(size) if isinstance(places, slice) else places


def _some_readings(summary: Summary) -> Summary:
    """Readings from all over one series, with the least and the greatest."""
    y = summary.column("y")
    places = _sample(y.size)
    if np.isnan(y[places]).any():
        present = np.flatnonzero(y == y)
        places = present[_sample(present.size)]
    if places.size == _SAMPLE:
        ends = (y == np.fmin.reduce(y)).argmax(), (y == np.fmax.reduce(y)).argmax()
        places = np.union1d(places, ends)
    rows = {n: summary.column(n)[places][None].astype(float) for n in summary.rows if n != GAP}
    return Summary(rows, np.ones((1, places.size)))


def telling_readings(rows: Named) -> Array:
    """Those that say something, in additive noise."""
    y = rows["y"].ravel()
    return y[(y == y) & (rows["se"].ravel() < math.inf)]


def exact_readings(channel: channels.Channel, rows: Named) -> Array:
    """Those that are X itself, whatever the unknown parameters."""
    if not isinstance(channel, Additive):
        return np.empty(0)
    if channel.known.get("noise") == 0:
        return telling_readings(rows)
    if rows["se"].min(initial=1) > 0:
        return np.empty(0)
    y = rows["y"].ravel()
    return y[(y == y) & (rows["se"].ravel() == 0)]


def few_values(rows: Named, most: int) -> Array:
    """The distinct `telling_readings`, or none if there are more than so many."""
    first = {name: rows[name].ravel()[: 4 * most] for name in ("y", "se")}
    for some in first, rows:  # the first few nearly always settle it
        if (values := np.unique(telling_readings(some))).size > most:
            return np.empty(0)
    return values


def met_values(source: Chain, rows: Named) -> Array:
    """The distinct `telling_readings`, or none unless the levels can meet them all."""
    letters, prior = source.letters, source.priors.get(LEVELS[0])
    values = few_values(rows, 2 if letters is None else letters.size)
    if letters is not None:
        met = bool(np.isin(values, letters).all())
    else:
        met = not isinstance(prior, Prior) or None not in map(prior.snap, values.tolist())
    return values if met else np.empty(0)


def tie_on_levels(source: Chain, rows: Named, values: Array) -> bool:
    """Whether readings that may have noise repeat several `met_values`, beyond chance."""
    if values.size < 2:
        return False
    y, se = rows["y"].ravel(), rows["se"].ravel()
    noisy = int(np.count_nonzero((y == y) & (se > 0) & (se < math.inf)))
    ties = min(telling_readings(rows).size - values.size, noisy)
    return ties >= (_TIES if source.letters is None else 1)


def in_full(value: float) -> str:
    """A number with all the digits that tell it from its neighbours."""
    return repr(float(value)).removesuffix(".0")


def _refuse_ties(source: Chain, rows: Named) -> None:
    """The default prior would take such readings for rounded, and keep the noise far from 0."""
    values = met_values(source, rows)
    if tie_on_levels(source, rows, values):
        found, flips = "lies exactly on a level", "channels.Flip()"
        if source.letters is None:
            low, high = map(in_full, values)
            found, flips = f"is {low} or {high}", f"Chain([{low}, {high}]) with {flips}"
        raise ValueError(
            f"every reading {found}, so they are either noiseless or letters that flip, and the "
            f"default prior on noise cannot tell which; use {flips}, or give noise a number, "
            "such as 0"
        )


def _pinned(summary: Summary, source: Chain, channel: channels.Channel) -> tuple[list[float], bool]:
    """The values to which the readings pin two unknown levels, and whether they show no noise."""
    if not isinstance(channel, Additive):
        return [], False
    rows = summary.rows
    exact = exact_readings(channel, rows)
    values = few_values(rows, 1) if exact.size or "noise" in channel.unknown else np.empty(0)
    if values.size and (count := telling_readings(rows).size) >= _CONSTANT:
        value, levels = float(values[0]), source.priors.get(LEVELS[0])
        if source.letters is not None:
            return [], value in source.letters
        if "levels" not in source.unknown:
            return [], isinstance(levels, Discrete) and levels.snap(value) is not None
        if "noise" in channel.unknown or exact.size == count:
            return [value], True
    values = np.unique(exact).astype(float)
    return values.tolist() if values.size == 2 else [], False


def _typical_gap(summary: Summary) -> float:
    """The median time between a reading and the next, in steps."""
    present, gaps = _present(summary), summary.rows[GAP]
    if present is None and gaps.size == 1:
        return gaps.item() if gaps.item() < math.inf else 1.0
    spans = _neighbours(summary, present, 1)[1].ravel()
    return float(np.sort(spans)[(spans.size - 1) // 2]) if spans.size else 1.0


def _level(readings: Summary, anchor: Anchor, channel: channels.Channel) -> Prior:
    """Nearly flat where the readings lie. It ends, so that forecasts have a variance."""
    low, high = anchor.centre - _REACH * anchor.spread, anchor.centre + _REACH * anchor.spread
    rough = channel.rough(SimpleNamespace(**readings.rows))
    x, error = np.broadcast_arrays(*rough or (anchor.centre, _REACH * anchor.spread))
    reach, told = _REACH * (error + anchor.spread), np.isfinite(error)
    low, high = (x - reach).min(initial=low, where=told), (x + reach).max(initial=high, where=told)
    ends = max(float(low), channel.accepts.low), min(float(high), channel.accepts.high)
    return Truncated(Cauchy(anchor.centre, anchor.spread), *ends)


def _present(summary: Summary) -> Array | None:
    """The places of the readings that say something, or None if all do."""
    y, se = summary.column("y"), summary.rows.get("se", np.ones(1)).ravel()
    gaps = y.dtype.kind == "f" and summary.extent("y").gaps
    if gaps or ("se" in summary.rows and summary.extent("se").high == math.inf):
        return np.flatnonzero((y == y) & (se < math.inf))
    return None


def _neighbours(summary: Summary, present: Array | None, order: int) -> tuple[Array, Array]:
    """The places of `order` + 1 successive readings in each column, and the times between them."""
    y, gaps = summary.column("y"), summary.column(GAP)
    count = y.size if present is None else present.size
    places = np.add.outer(np.arange(order + 1), _sample(count - order))
    places = places if present is None else present[places]
    spans = np.diff(places, axis=0).astype(float)
    if summary.rows[GAP].size > 1:
        edges = places.T.ravel() + 1
        sums = np.add.reduceat(np.append(gaps, 0), edges) if edges.size else edges
        spans = sums.reshape(-1, order + 1).T[:order]
    else:
        spans *= summary.rows[GAP].item()
    usable = (spans < math.inf).all(axis=0) & (spans.sum(axis=0) > 0)
    return places[:, usable], spans[:, usable]


def _walk_anchor(summary: Summary, order: int, noise: object) -> Anchor:
    """Rough sizes of the step and the noise, from how far readings lie from those beside them."""
    y, se, present = summary.column("y"), summary.column("se"), _present(summary)
    places, spans = _neighbours(summary, present, order)
    gaps = summary.rows[GAP]
    starts = int(np.count_nonzero(gaps == math.inf)) if gaps.size > 1 else 1
    count = y.size if present is None else present.size
    factors = np.array([[1.0], [-1.0]])
    if order == 2:  # the middle reading, less the line through the other two
        shares = spans / spans.sum(axis=0)
        factors = np.array([-shares[1], np.ones(len(shares[0])), -shares[0]])
    misses = (factors * (y[places] - y[places[0]])).sum(axis=0) / np.linalg.norm(factors, axis=0)
    rounding = _ROUNDING * _rms(y[places[0]])
    scatter, error = _rms(misses), _rms(se[places].ravel())
    level = 0.0 if noise is UNKNOWN else typical_value(noise) * error
    if scatter <= rounding and count - order > _SAMPLE:  # the sample may have missed rare changes
        scatter = _rms(np.diff(y if present is None else y[present], order))
    scatter = scatter if scatter > rounding else 0.0
    constant = misses.size > 1 and not (scatter or level)
    size = max(scatter, level) or _rms(y[places[0]]) or 1.0
    gap = float(spans.mean()) if spans.size else 1.0
    step = size / gap**0.5 if order == 1 else size * starts / max(count, 1) / gap**1.5
    return Anchor(0.0, step, step, size / (error or 1.0), constant=constant, empty=misses.size < 4)


def _rms(values: Array) -> float:
    unit = float(abs(values).max(initial=0))
    return unit and unit * math.sqrt(np.square(values / unit).mean())
