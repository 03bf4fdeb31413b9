"""What step 2 returns, whichever engine ran. Step 3 sees nothing else."""

from typing import NamedTuple, Protocol, Self

from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import CLEAN, Summary
from cmix._decision.averaging import Need, Statistic
from cmix._plan import Plan
from cmix._typing import Array, Named
from cmix.families.base import Family


class Query(NamedTuple):
    """What will be asked, and at which rows. For one quantile, `tail` is its lesser side."""

    rows: Named
    need: Need
    tail: float | None = None


def columns_read(family: Family, rows: Named) -> Named:
    """The columns that X's law may depend on: all but those that describe replicates' scatter."""
    if not family.replicates or family.noise_law:
        return rows
    return {name: c for name, c in rows.items() if name in family.columns or name == CLEAN}


class Laws(Protocol):
    """X's law at any row, for each of U sequences. Results are (U, R)."""

    @property
    def weights(self) -> Array:
        """(U, K), where K is the number of terms that one row costs."""

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        """A statistic of X's law at each row."""

    def predictive(self, rows: Named) -> Array:
        """The probability or density of each row."""

    def take(self, sets: Array | slice) -> Self:
        """Those of some of the sequences."""


class Inference(Protocol):
    """What the readings say, for B sequences of which U differ.

    Attributes:
        family: With no UNKNOWN left.
        summary: The B sequences.
        which: Which of the U each sequence is, or None if U = B.
    """

    family: Family
    summary: Summary
    which: Array | None

    @property
    def plan(self) -> Plan: ...

    @property
    def accuracy(self) -> float:
        """The `tol` in force: of means, in X's standard deviations, and of cdfs."""

    @property
    def log_evidence(self) -> Array:
        """ln Q(y), (B,). An engine that has none raises, and says why."""

    def refine(self, query: Query) -> Laws:
        """Laws that answer this query to within `accuracy`."""

    def bin_coordinates(self, query: Query) -> BinCoordinates | None:
        """Coordinates of the query's rows in which its answers are smooth, if there are any."""

    def single(self, sequence: int) -> Self:
        """That of one of the sequences."""
