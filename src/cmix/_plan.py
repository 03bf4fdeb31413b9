"""Which engine runs, with which accelerations. Every threshold of routing is here.

An acceleration changes the cost of a result, and keeps it within `tol` of the plain plan's.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple, Protocol

Method = Literal["mixture", "plugin"]
Compression = Literal["none", "statistics", "bins"]
Shortcut = Literal["table", "one pass"]


class Thresholds(NamedTuple):
    """The sizes at which each acceleration starts or stops paying.

    Attributes:
        table: Up to so many counts skip the provisions for containers, slices and `out`.
        one_pass: From so many, counts are summarised while a guessed rule is applied.
        paired: From so many, counts and one column of whole numbers are tallied as pairs.
        compiled: Slices of up to so many rows are fitted whole by a conjugate pair's kernel.
        batched: Slices of up to so many rows share each call of a formula.
        lines: Up to so many rows under two unknowns get their cdfs from rules on lines.
        scanned: Up to so many sufficient statistics are themselves searched for modes.
        compressed: More rows are weighed by sufficient statistics, or in bins along one axis.
        binned: More rows are binned whatever their columns, to weigh and to interpolate.
        interpolated: More rows are interpolated if each is an average over very many members.
        closed_form: More rows are interpolated even if each is one member's closed form.
        reduced: More rows are decided by a few members in place of all.
    """

    table: float = 2**18
    one_pass: float = 2**22
    paired: float = 2**12
    compiled: float = 4096
    batched: float = 512
    lines: float = 64
    scanned: float = 256
    compressed: float = 512
    binned: float = 4096
    interpolated: float = 1024
    closed_form: float = 2**16
    reduced: float = 256


PLAIN = Thresholds(*[math.inf] * len(Thresholds._fields))._replace(
    table=0, compiled=0, batched=0, lines=0
)
_CHOSEN = Thresholds()
_thresholds = ContextVar("thresholds", default=_CHOSEN)
thresholds = _thresholds.get


@contextmanager
def planning(limits: Thresholds) -> Iterator[None]:
    """Plans the calls within by other thresholds, such as `PLAIN`. A fit keeps its plan."""
    token = _thresholds.set(limits)
    try:
        yield
    finally:
        _thresholds.reset(token)


class Model(Protocol):
    """What routing needs to know of a family."""

    @property
    def priors(self) -> Mapping[str, object]: ...

    @property
    def countable(self) -> bool: ...


class Plan(NamedTuple):
    """How some sequences are weighed, and how their rules will be computed.

    Attributes:
        engine: Step 2's method, in a user's words.
        smooth: Whether rules need only be within `tol`, so that step 3 may approximate.
        compression: The most that step 2 may do to its rows; once it has run, what it did.
        batched: Whether slices share each call of a formula.
    """

    engine: str
    limits: Thresholds
    smooth: bool = False
    compression: Compression = "none"
    batched: bool = False

    @property
    def maximises(self) -> bool:
        return self.engine.endswith("maximum likelihood")

    def direct_rows(self, terms: int, closed_form: bool = False) -> float:
        """The most rows that are cheaper one by one than interpolated, at so many terms each."""
        limits = self.limits
        if not self.smooth:
            return math.inf
        if closed_form and terms == 1:
            return limits.closed_form
        return min(limits.binned, max(limits.interpolated, 2**20 // terms))

    def first_level(self, rows: int, closed_form: bool) -> int:
        """Finer cells seldom need a second pass over the rows, but have four times the nodes."""
        return int(closed_form and rows > 8 * self.limits.binned)

    def reduction(
        self, members: int, rows: int, searches: bool
    ) -> Literal["none", "central", "any"]:
        """Which small rules may pay: one about the posterior's centre, or also a fitted one."""
        if not self.smooth or rows <= self.limits.reduced or members <= 8:
            return "none"
        few_members, few_terms = (24, 2**15) if searches else (100, 2**17)
        return "any" if members > few_members and members * rows > few_terms else "central"

    def __str__(self) -> str:
        rows = {"none": "", "statistics": " on sufficient statistics", "bins": " on binned rows"}
        line = self.engine + rows[self.compression] + ", slices in batches" * self.batched
        if self.smooth and self.limits.binned < math.inf:
            return f"{line}; estimates at many rows are interpolated where that holds tol"
        return f"{line}; estimates are computed at each distinct row"


def choose(
    family: Model, method: str, rows: int = 0, axes: int = 0, limits: Thresholds | None = None
) -> Plan:
    """The plan for a sequence of so many distinct rows, in which so many columns vary."""
    limits = limits or thresholds()
    if family.countable:
        engine = "exact maximum likelihood" if method == "plugin" else "exact sum over members"
        return Plan(engine if family.priors else "one known member", limits)
    # Bins pay sooner if they have one axis, or if the rows are weighed far more often.
    sooner = axes == 1 or (method != "plugin" and len(family.priors) > 2)
    compression: Compression = "statistics" if rows > limits.compressed else "none"
    if rows > (limits.compressed if sooner else limits.binned):
        compression = "bins"
    engine = "maximum likelihood" if method == "plugin" else "quadrature"
    return Plan(engine, limits, True, compression)


def shortcut_for(size: int) -> Shortcut | None:
    """The way through the four steps for one plain array of so many counts, if it has its own."""
    limits = thresholds()
    return "table" if 0 < size <= limits.table else "one pass" if size >= limits.one_pass else None


def describe(plans: Iterable[Plan]) -> str:
    """The plans of a fit's groups of slices, in one line."""
    lines = [line for line, _ in Counter(map(str, plans)).most_common()]
    return " | for other slices: ".join(lines) or "nothing to fit"
