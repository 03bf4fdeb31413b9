"""What a source and a channel give together."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import TypeVar

from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import Summary
from cmix._inference.members import Box
from cmix._typing import Array, Rows, Theta
from cmix._weights import weighted_sum
from cmix.channels import Channel
from cmix.families.base import Family
from cmix.pieces import Piece
from cmix.sources import Source

T = TypeVar("T")


class Pair:
    """The formulas of a `Compound`, with X integrated out, and what is known of their shape.

    The methods are those of `Family`. `theta` has the compound's names, and `source` and `channel`
    serve only for their formulas.

    Attributes:
        known: The compound's known values. A source with no null has a sparsity of 0.
    """

    def __init__(self, family: Family, source: Source, channel: Channel) -> None:
        self.source, self.channel = source, channel
        self.priors, self.unknown = family.priors, family.unknown
        self.replicates = family.replicates
        self.known = ({} if "sparsity" in family.parameters else {"sparsity": 0}) | family.known
        self._shared = source.parameters.keys() & channel.parameters.keys()

    @property
    def term_cost(self) -> float:
        """About the nanoseconds of one row's `log_likelihood` under one member."""
        return 60 if "background" in self.priors or self.known.get("background") else 4

    def split(self, theta: Theta) -> tuple[Theta, Theta]:
        """θ under the source's own names, and under the channel's."""
        if not self._shared:
            return theta, theta
        source, channel = (
            SimpleNamespace(**self.names_of(part, vars(theta))) for part in ("source", "channel")
        )
        return source, channel

    def names_of(self, part: str, named: Mapping[str, T]) -> dict[str, T]:
        """Values by the compound's names, under those of its `"source"` or `"channel"` too."""
        return {**named, **{name: named[f"{part}_{name}"] for name in self._shared}}

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        raise NotImplementedError

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        raise NotImplementedError

    def both(self, theta: Theta, rows: Rows) -> tuple[Array, list[Piece]]:
        """`log_likelihood` and `conditional`, which may share their work."""
        return self.log_likelihood(theta, rows), self.conditional(theta, rows)

    def check_identified(self, summary: Summary) -> None:
        """Refuses readings under which default priors alone would decide the answer."""

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return ()

    def maximise(self, summary: Summary) -> None:
        """Refuses readings whose likelihood is known to be unbounded."""

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        return None

    def rivals(self, summary: Summary) -> tuple[()] | None:
        return None

    def likelihood_bound(self, summary: Summary, box: Box) -> Array | None:
        return None if self.channel.columns["y"].domain.whole else self.channel_bound(summary, box)

    def channel_bound(self, pairs: Summary, box: Box) -> Array | None:
        rows = SimpleNamespace(**pairs.rows)
        terms = self.channel.likelihood_bound(rows, self.names_of("channel", box))
        if terms is None:
            return None
        return weighted_sum(pairs.counts, terms)
