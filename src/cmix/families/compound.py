"""The family of any source through any channel."""

import importlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._priors.parametrised import Value
from cmix._typing import Array, Generator, Rows, Shape, Theta
from cmix.channels import Channel, Flip
from cmix.families.measured import Measured
from cmix.families.pairs import Pair, pair_of, summation
from cmix.families.protocol import is_built_in
from cmix.pieces import Piece
from cmix.sources import Source, Sparse
from cmix.sources._ordered import OrderedSource


class Compound(Measured):
    """X comes from `source`, and is read through `channel`.

    Its parameters are theirs. A name that both have becomes `source_name` and `channel_name`.

    Args:
        source: From `cmix.sources`, or a subclass of `cmix.sources.Source`.
        channel: From `cmix.channels`, or a subclass of `cmix.channels.Channel`.

    Raises:
        ValueError: If the source gives values that the channel cannot take.
    """

    # Their formulas. The values of their parameters are the family's own.
    _source: Source
    _channel: Channel

    def __new__(cls, /, *parts: object, **named: object) -> Self:
        source = parts[0] if parts else named.get("source")
        if cls is Compound and isinstance(source, OrderedSource):
            return object.__new__(importlib.import_module("cmix.families.ordered").Ordered)
        return object.__new__(cls)

    def __init__(self, source: Source, channel: Channel) -> None:
        _check_parts(source, channel)
        channel = channel.on(source.letters) if isinstance(channel, Flip) else channel
        self._source, self._channel, self.columns = source, channel, channel.columns
        self.noise_law = channel.noise_law
        if source.support.whole and not isinstance(source, OrderedSource):
            self.alphabet = summation.alphabet(source)
        self.engine, names = source.engine, self._names
        parts = {"source": source, "channel": channel}
        self.parameters = {new: parts[part].parameters[old] for new, (part, old) in names.items()}
        super().__init__(**{new: parts[part]._values[old] for new, (part, old) in names.items()})

    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]  # for help() to show its arguments

    @cached_property
    def source(self) -> Source:
        """The laws of X."""
        return self._source._with(self._of_part("source", self._values))

    @cached_property
    def channel(self) -> Channel:
        """The laws of the reading, given X."""
        return self._channel._with(self._of_part("channel", self._values))

    @property
    def _analytic(self) -> bool:
        """Whether the formulas are known to have no kinks in the parameters."""
        slab = getattr(self._source, "_slab", self._source)
        return all(map(is_built_in, (self, self._source, slab, self._channel)))

    @property
    def _term_cost(self) -> float:
        return self._pair.term_cost

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return self._pair.log_likelihood(theta, rows)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        return self._pair.conditional(theta, rows)

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        of_source, of_channel = self._pair.split(theta)
        x = np.asarray(self._source.draw(of_source, size, rng))
        if x.shape != tuple(size):
            raise ValueError(
                f"{type(self._source).__name__}.draw gave shape {x.shape}, not {size}; draw with "
                "the given size"
            )
        clean = np.repeat(x[..., None], self.replicates, axis=-1) if self.replicates else x
        return x, self._channel.draw(of_channel, clean, rng, **columns)

    def default_priors(self, summary: Summary) -> Mapping[str, Value]:
        self._pair.check_identified(summary)
        source, channel = self.source, self.channel
        centre = source.known.get(source.centre or "")
        sparse = self._pair.known.get("sparsity") != 0
        anchor = channel.anchor(summary, None if centre is None else float(centre), sparse)
        priors = {
            "source": source.default_priors(anchor),
            "channel": channel.default_priors(summary, anchor),
        }
        return {new: priors[p][old] for new, (p, old) in self._names.items() if old in priors[p]}

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return self._pair.modes(summary)

    def maximise(self, summary: Summary) -> None:
        self._pair.maximise(summary)

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        return self._pair.bin_coordinates(theta, sample)

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return self._pair.rivals(summary)

    def likelihood_bound(self, summary: Summary, box: Box) -> Array | None:
        return self._pair.likelihood_bound(summary, box)

    def source_bound(self, x: Array, counts: Array, box: Box) -> Array | None:
        return self._source.density_bound(x, counts, self._pair.names_of("source", box))

    def channel_bound(self, pairs: Summary, box: Box) -> Array | None:
        return self._pair.channel_bound(pairs, box)

    @cached_property
    def _pair(self) -> Pair:
        return pair_of(self, self._source, self._channel)

    @property
    def _names(self) -> dict[str, tuple[str, str]]:
        """For each parameter, the part that it belongs to and its name there."""
        source, channel = self._source.parameters, self._channel.parameters
        return {
            f"{part}_{name}" if name in other else name: (part, name)
            # The noise comes first, since the first axes get the best of a lattice rule.
            for part, own, other in (("channel", channel, source), ("source", source, channel))
            for name in own
        }

    def _of_part(self, wanted: str, values: Mapping[str, object]) -> dict[str, object]:
        return {old: values[new] for new, (part, old) in self._names.items() if part == wanted}

    def _arguments(self) -> dict[str, object]:
        if "_source" in vars(self):
            return {"source": self.source, "channel": self.channel}
        return super()._arguments()  # a named family's class holds its parts


def _check_parts(source: Source, channel: Channel) -> None:
    for name, part, kind in (("source", source, Source), ("channel", channel, Channel)):
        if not isinstance(part, kind):
            mend = "call it" if isinstance(part, type) else f"take one from cmix.{name}s"
            raise TypeError(f"{name} must be a cmix.{name}s.{kind.__name__}, not {part!r}; {mend}")
    support, accepts = source.support, channel.accepts
    if support.whole:
        inside = accepts.low <= support.low and support.high <= accepts.high
    else:
        inside = accepts.holds_law(support.low, support.high)
    if isinstance(source, Sparse) and source.null != "centre":
        inside = inside and not accepts.excludes(source.null)
    if not inside:
        raise ValueError(
            f"channel={channel!r} needs X to be {accepts.noun}, but source={source!r} does not "
            "keep to that; give a source that stays inside"
        )
