"""The `Family` protocol: what a set of signal-and-noise laws must say about itself."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._data.checks import checked_columns, complete_columns
from cmix._data.containers import as_numbers
from cmix._data.layout import sample_shape
from cmix._data.outputs import narrowest_for
from cmix._data.summaries import Summary
from cmix._extremes import greatest, least
from cmix._inference.members import Box, Weights
from cmix._priors import Discrete
from cmix._priors.parametrised import Parametrised, check_columns_declared
from cmix._typing import Array, Generator, Real, Rows, Shape, Theta
from cmix.domains import Column
from cmix.pieces import Piece

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


Member = Mapping[str, float]  # a value for each parameter


class OnlySum(NamedTuple):
    """What `Family.rivals` returns if the readings show the sum of two parameters, and no more."""

    first: str
    second: str


class Family(Parametrised):
    """A set of joint laws of a clean value X and its noisy reading Y.

    A subclass declares `parameters` and `columns`, and writes `log_likelihood`, `conditional` and
    `draw`. In those, `theta.name` is a parameter and `rows.name` a column; all are arrays or NumPy
    scalars that broadcast together. The other methods are optional, and bring speed or reach.

    Attributes:
        parameters: Each parameter's name and domain.
        columns: The reading `y` and any per-position data.
        priors: The priors of the parameters that are not known.
        known: The values of the others.
    """

    columns: Mapping[str, Column]
    default_loss: object = "squared"
    alphabet: Array | None = None  # X's values, if they are finitely many
    replicates: int | None = None
    noise_law: tuple[str, ...] = ()  # the parameters that a first stage weighs
    engine = "members"  # what fits it: see cmix._fit.engines
    _rests_on = {
        **dict.fromkeys(
            ("reduce", "enumerate", "likelihood_bound", "maximise", "rivals"), ("log_likelihood",)
        ),
        **dict.fromkeys(
            ("bin_coordinates", "source_bound", "channel_bound", "factorise", "separate"),
            ("log_likelihood", "conditional"),
        ),
    }

    def __init__(self, /, **values: object) -> None:
        super().__init__(**values)
        check_columns_declared(self)

    # What a family must supply.

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        """ln P_θ(y)."""
        raise NotImplementedError(f"{type(self).__name__} must define log_likelihood")

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        """P_θ(X | y), as weighted pieces from `cmix.pieces`."""
        raise NotImplementedError(f"{type(self).__name__} must define conditional")

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        """Arrays (x, y) of shape `size`. Any per-position data arrive as keywords."""
        raise NotImplementedError(f"{type(self).__name__} must define draw")

    # What it may supply.

    def default_priors(self, summary: Summary) -> Mapping[str, object]:
        """Weak priors for the parameters that are UNKNOWN, anchored on one sequence."""
        return {}

    def check_priors(self, summary: Summary) -> None:
        """Refuses sequences on which a prior that the user did not choose would mislead."""

    def reduce(self, summary: Summary) -> Summary:
        """A smaller summary, whose likelihood differs only by a factor free of θ."""
        return summary

    def enumerate(self, summary: Summary, tol: float) -> Weights | None:
        """A certified truncation of a reduced summary's posterior, or None to leave it to cmix."""
        return None

    def likelihood_bound(self, summary: Summary, box: Box) -> Array | None:
        """An upper bound on each reduced sequence's log-likelihood over a box of θ, or None."""
        return None

    def source_bound(self, x: Array, counts: Array, box: Box) -> Array | None:
        """An upper bound on Σ count·ln p_θ(x) over a box of θ, for X's density; or None."""
        return None

    def channel_bound(self, pairs: Summary, box: Box) -> Array | None:
        """The same for ln P_θ(y | x), which for whole readings is at most 0."""
        return np.zeros(pairs.batch) if self.columns["y"].domain.whole else None

    def maximise(self, summary: Summary) -> Mapping[str, Array] | None:
        """Each reduced sequence's most likely θ, as (B, 1) arrays, or None to leave it to cmix."""
        return None

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        """Guesses at the modes of one sequence's likelihood, best first."""
        return ()

    def bin_coordinates(self, theta: Theta, sample: Array) -> BinCoordinates | None:
        """Coordinates in which the formulas near θ are smooth, given a sample of the readings.

        With None, cmix derives them from the columns' domains and the data.
        """
        return None

    def rivals(self, summary: Summary) -> "OnlySum | Sequence[tuple[Member, Member]] | None":
        """The pairs of members that are hardest to separate, given a summary's per-position data.

        Empty if the readings separate all members; or an `OnlySum`; or None to leave it to cmix.
        """
        return None

    def factorise(self, x: Array, y: Array) -> "Sequence[tuple[Family, Array]] | None":
        """Independent families, with readings, whose evidences multiply to Q(x, y); or None."""
        return None

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]:
        """With `replicates`: one row for each X, from columns whose last axis is the replicates."""
        raise NotImplementedError(f"{type(self).__name__} must define condense")

    def separate(self, rows: Mapping[str, Array]) -> "Sequence[tuple[Family, Mapping[str, Array]]]":
        """With `replicates`: independent single readings, as families with their rows, that say
        all that condensed `rows` do. They get this family's θ, and X depends on the first alone.
        """
        return ()

    def clean_dtype(self, reading: np.dtype[np.generic]) -> np.dtype[np.generic]:
        """A dtype that holds every value of X, and NaN if the readings' does."""
        alphabet = self.alphabet
        if alphabet is None or alphabet.dtype.kind == "f":
            return np.dtype(float)
        if least(alphabet) < 0 or not self.columns["y"].domain.whole:
            return np.dtype(float if reading.kind == "f" else np.int64)
        return narrowest_for(greatest(alphabet), reading)

    def named(self, members: Mapping[str, Array]) -> dict[str, Array]:
        """The inverse of `coordinates`: members as the user's parameters."""
        return dict(members)

    def with_coordinate(self, name: str, entry: int) -> "tuple[Family, str]":
        """The same laws, arranged so that an entry of a vector is a coordinate; and its name."""
        return self, name

    # What every family offers.

    def sample(
        self,
        size: int | Sequence[int],
        rng: "int | Generator | None" = None,
        **per_position: "ArrayLike",
    ) -> tuple[Array, Array]:
        """Draws clean values and their readings, `(x, y)`. Every parameter must be known."""
        if self.priors:
            free = ", ".join(f"{name}=…" for name in self.free)
            raise ValueError(f"sampling needs every parameter known; use family.given({free})")
        shape = sample_shape(size)
        columns = complete_columns(self.columns, per_position)
        columns = {name: as_numbers(name, column) for name, column in columns.items()}
        readings_shape = shape + ((self.replicates,) if self.replicates else ())
        if self.replicates:
            columns = {n: c[..., None] if c.shape == shape else c for n, c in columns.items()}
        if gaps := checked_columns(columns, self.columns, readings_shape):
            raise ValueError(f"{gaps[0]} has missing values; sampling needs them all")
        x, y = self.draw(self.complete({}), shape, np.random.default_rng(rng), **columns)
        if np.shape(y) != readings_shape:
            raise ValueError(
                f"{type(self).__name__}.draw gave readings of shape {np.shape(y)}, not "
                f"{readings_shape}; return the pair (x, y), drawn with the given size"
            )
        return np.asarray(x), np.asarray(y)

    def complete(self, members: Mapping[str, Real]) -> Theta:
        """All the parameters, from values of those in `priors`."""
        return SimpleNamespace(**self.known, **members)

    def for_data(self, names: Collection[str]) -> "Family":
        """The family that serves a call in which these kinds of per-position data are given."""
        return self

    def resolved(self, summary: Summary) -> Self:
        """This family with default priors, anchored on one sequence, in place of UNKNOWN."""
        defaults = self.default_priors(summary)
        for name in self.unknown:
            if name not in defaults:
                raise ValueError(
                    f"{type(self).__name__} has no default prior for {name}; give it a number, "
                    "cmix.Choice, cmix.Multiples or a scipy.stats distribution"
                )
        return self._with({name: defaults[name] for name in self.unknown})

    @cached_property
    def countable(self) -> bool:
        """Whether every prior is finite or countably infinite."""
        discrete = all(isinstance(prior, Discrete) for prior in self.priors.values())
        return discrete and self.engine == "members"

    @cached_property
    def tabulates(self) -> bool:
        """Whether a fit's rule is exactly a table on whole readings alone."""
        alone = len(self.columns) == 1 and not self.replicates
        return alone and self.columns["y"].domain.whole and self.countable


def check_family(family: object, mend: str) -> None:
    """Refuses what is not a family. `mend` is the advice, unless it is a class."""
    if not isinstance(family, Family):
        mend = "call it with its parameters" if isinstance(family, type) else mend
        raise TypeError(f"family must be a cmix.Family, not {type(family).__name__}; {mend}")
