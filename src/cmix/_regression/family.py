"""A compound whose centre differs from position to position."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from cmix._data.categories import factorised, labelled_like
from cmix._data.containers import is_chunked, measured
from cmix._data.containers.units import is_instance
from cmix._data.labels import Form
from cmix._data.summaries import Summary
from cmix._priors import UNKNOWN, continuous
from cmix._priors.anchor import Anchor
from cmix._priors.parametrised import Value
from cmix._regression import design
from cmix._regression.design import Term
from cmix._regression.links import IDENTITY, LOG, Link, link_of
from cmix._typing import Array, Foreign, Generator, Named, Real, Rows, Shape, Theta
from cmix.channels import Channel
from cmix.channels._noise_law import WithNoiseLaw
from cmix.domains import NON_NEGATIVE, REALS, Column
from cmix.families.base import Family
from cmix.families.compound import Compound
from cmix.families.pairs.beta_binomial import BetaBinomial
from cmix.pieces import Piece
from cmix.sources import Source

KEYWORDS = ("offset", "covariates", "group", "group_scale")
POSITION = "position in the call"  # tells apart equal rows of a group, however they are broadcast

_WIDEST = 10.0  # a group_scale that spreads rates or odds over seventeen decades
NO_SPREAD = 1e9  # a beta law's concentration


class Regression(WithNoiseLaw, Family):
    """A compound `family`, with its centre shifted on the scale of its `link`.

    Args:
        offset: Whether each position has a known shift.
        terms: The covariates.
        group_scale: The sd of the groups' shifts, or None if there are no groups.
        grouping: The columns that label the groups.
    """

    def __init__(
        self,
        family: Compound,
        offset: bool = False,
        terms: Sequence[Term] = (),
        group_scale: Value | None = None,
        grouping: Form = (),
    ) -> None:
        self._compound, self.terms, self.grouped = family, tuple(terms), group_scale is not None
        self.grouping, self.coefficients = grouping, design.coefficient_names(terms)
        self.keys = [f"covariates[{name!r}]" for name in self.coefficients]
        self.replicates, self.noise_law = family.replicates, family.noise_law
        self.link = _link(family)
        self.added = ["offset"] * offset + self.keys + ["group"] * self.grouped
        self.columns = {**family.columns, **dict.fromkeys(self.added, Column(REALS))}
        self.parameters, values = dict(family.parameters), dict(family._values)
        if self.grouped:
            self.columns[POSITION] = Column(REALS, 0.0)
            self.parameters["group_scale"], values["group_scale"] = NON_NEGATIVE, group_scale
        plain = family.engine == "members" and not (self.keys or self.grouped)
        self.engine = "members" if plain else "regression"
        super().__init__(**values)

    @cached_property
    def compound(self) -> Compound:
        """The laws at a position with no shift."""
        return self._compound._with({n: self._values[n] for n in self._compound.parameters})

    @property
    def source(self) -> Source:
        """The laws of X there."""
        return self.compound.source

    @property
    def channel(self) -> Channel:
        """The laws of the reading, given X."""
        return self.compound.channel

    @property
    def shifts(self) -> str:
        """What shifts the centre, in words."""
        present = {
            "offsets": "offset" in self.added,
            "covariates": self.keys,
            "groups": self.grouped,
        }
        return " and ".join(word for word, given in present.items() if given)

    @cached_property
    def centre(self) -> str:
        """The name of the parameter that is shifted."""
        own = "source", self._compound.source.centre
        return next(name for name, place in self._compound._names.items() if place == own)

    def log_likelihood(self, theta: Theta, rows: Rows) -> Array:
        return self.compound.log_likelihood(self._shifted(theta, rows.offset), rows)

    def conditional(self, theta: Theta, rows: Rows) -> list[Piece]:
        return self.compound.conditional(self._shifted(theta, rows.offset), rows)

    def draw(
        self, theta: Theta, size: Shape, rng: Generator, **columns: Array
    ) -> tuple[Array, Array]:
        if self.engine != "members":
            raise TypeError("a family with covariates or groups cannot be sampled; use its source")
        return self.compound.draw(self._shifted(theta, columns.pop("offset")), size, rng, **columns)

    def default_priors(self, summary: Summary) -> Mapping[str, object]:
        priors = dict(self.compound.default_priors(self._unshifted(summary)))
        if self.engine != "members":  # the intercept needs no prior from the source
            priors.setdefault(self.centre, float(self.link.inverse(0.0)))
        if self.link is IDENTITY:
            return priors | {"group_scale": continuous.HalfCauchy(2 * self.anchor(summary).spread)}
        return priors | {"group_scale": continuous.Truncated(continuous.HalfCauchy(1), 0, _WIDEST)}

    def resolved(self, summary: Summary) -> "Regression":
        """The intercept of a regression stays UNKNOWN, since it is one of the coefficients."""
        if self.engine == "members":
            return super().resolved(summary)
        family = self
        single = type(self.compound._pair) is BetaBinomial and summary.extent("trials").high <= 1
        if single and "concentration" in self.unknown:  # the readings cannot show it
            family = self._with({"concentration": NO_SPREAD})
        kept = {self.centre: UNKNOWN} if self.centre in self.unknown else {}
        return Family.resolved(family, summary)._with(kept)

    def complete(self, members: Mapping[str, Real]) -> Theta:
        return self.compound.complete(members)

    def named(self, members: Mapping[str, Array]) -> dict[str, Array]:
        return self.compound.named(members)

    def modes(self, summary: Summary) -> Sequence[Mapping[str, float]]:
        return self.compound.modes(self._unshifted(summary))

    def condense(self, columns: dict[str, Array]) -> dict[str, Array]:
        added = {n: columns[n] for n in self.columns if n not in self._compound.columns}
        for name, column in added.items():
            if column.shape[-1:] not in ((), (1,)):
                raise ValueError(f"{name} needs one entry for each X, not for each replicate")
        firsts = {name: c[..., 0] if c.ndim else c for name, c in added.items()}
        return self._compound.condense(columns) | firsts

    def anchor(self, summary: Summary) -> Anchor:
        """Rough sizes of X with no offset."""
        centre = self.known.get(self.centre) if self._compound.engine == "members" else None
        return self.compound.channel.anchor(self._unshifted(summary), centre, False)

    def encoded(self, y: object, given: Mapping[str, object], axis: object) -> dict[str, object]:
        """A call's per-position data, with numbers in place of tables and labels."""
        if axis is not None:
            raise ValueError(
                f"axis= cannot go with {self.shifts} under this source; "
                "give the slices' labels as by= to fit each alone, or as group= to pool them"
            )
        if is_chunked(y):
            raise TypeError(f"{self.shifts} need the readings in memory; give y.compute()")
        found, readings = dict(given), measured("y", y).opened
        shape = readings.values.shape[:-1] if self.replicates else readings.values.shape
        if self.terms and (table := found.pop("covariates", None)) is not None:
            columns = design.encoded(self.terms, self._columns_of(table, len(shape)))
            found |= zip(self.keys, columns, strict=True)
        if self.grouped and POSITION not in found:
            places = np.arange(math.prod(shape), dtype=float).reshape(shape)
            if (group := found.get("group")) is None:
                codes = places + 0.5  # each is new
            else:
                codes = design.group_codes(group, self.grouping, readings.container, len(shape))
            found["group"], found[POSITION] = codes, places
            if self.replicates:
                found[POSITION] = places[..., None]
        return {name: data for name, data in found.items() if data is not None}

    def blank_like(self, given: Mapping[str, Foreign]) -> Foreign:
        """Zeros, under the labels of the rows that per-position data describe."""
        columns = [given.get("offset")]
        if given.get("group") is not None:
            labels = design.group_columns(given["group"], self.grouping, 1)[1]
            columns += [labelled_like(c, factorised(c, name="group")[1]) for c in labels]
        if given.get("covariates") is not None:
            columns[:0] = self._columns_of(given["covariates"], 1).values()
        widest = max((c for c in columns if c is not None), key=np.size, default=0)
        if self.replicates:
            return np.zeros((*np.shape(widest), self.replicates))
        return labelled_like(widest, np.zeros(np.shape(widest)))

    def _columns_of(self, table: Foreign, dimensions: int) -> dict[Hashable, Foreign]:
        """If there are several columns, a flat list or a Series is one row."""
        if len(self.terms) > 1 and isinstance(table, list | tuple | np.ndarray):
            dimensions = 0
        elif len(self.terms) > 1 and is_instance(table, "pandas", "Series"):
            table = table.to_dict()
        return design.columns_of(table, dimensions)

    def _shifted(self, theta: Theta, shift: Real) -> Theta:
        centre = self.link.inverse(self.link.forward(getattr(theta, self.centre)) + shift)
        return SimpleNamespace(**{**vars(theta), self.centre: centre})

    def _unshifted(self, summary: Summary) -> Summary:
        """Roughly the readings that there would be with no offset, for priors to follow."""
        added = self.columns.keys() - self._compound.columns.keys()
        rows: Named = {name: c for name, c in summary.rows.items() if name not in added}
        if "offset" in added and summary.counts.size:
            offset = summary.rows["offset"]
            if self.link is IDENTITY:
                rows = {**rows, "y": rows["y"] - offset}
            elif self.link is LOG and "exposure" in rows:
                rows = {**rows, "exposure": rows["exposure"] * LOG.inverse(offset)}
            elif self.link is LOG and "se" in rows:
                rows = {**rows, **{n: rows[n] / LOG.inverse(offset) for n in ("y", "se")}}
        return Summary(dict(rows), summary.counts)

    def _arguments(self) -> dict[str, object]:
        given = {
            "offset": "offset" in self.added,
            "terms": self.terms,
            "group_scale": self._values.get("group_scale"),
            "grouping": self.grouping,
        }
        return {"family": self.compound} | {n: v for n, v in given.items() if v not in (None, ())}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Regression) and self._arguments() == other._arguments()

    __hash__ = Family.__hash__

    def __repr__(self) -> str:
        parts = ["an offset"] * ("offset" in self.added)
        parts += [f"covariates {[name for name, _ in self.terms]}"] * bool(self.terms)
        parts += [f"group_scale={self._values.get('group_scale')!r}"] * self.grouped
        return f"{self.compound!r} with {' and '.join(parts)}"


def regressed(family: Family, y: object, per_position: dict[str, Foreign]) -> Family:
    """The family that serves a call with these data, from which `group_scale` is removed."""
    names = [n for n in KEYWORDS if n in per_position and n not in family.columns]
    given = {name: per_position[name] for name in names if per_position[name] is not None}
    for name in {*names} - {*given} | {*names} & {"group_scale"}:
        del per_position[name]
    if isinstance(family, Regression) or not given:
        return family
    if "group_scale" in given and "group" not in given:
        raise TypeError("group_scale is the sd of the groups' shifts, so give group= too")
    for name, data in given.items():
        if isinstance(data, str) or (name == "covariates" and _are_names(data, y)):
            raise TypeError(f"{name}={data!r} is a name; give the data, as in table[{data!r}]")
    word = next(iter(given))
    if not (isinstance(family, Compound) and _can_shift(family)):
        raise TypeError(
            f"{word}= shifts the centre of a real, positive or proportion source, and "
            f"{type(getattr(family, 'source', family)).__name__} has no such centre; use a source "
            f"such as cmix.sources.Normal(), or leave {word} out"
        )
    learnt = [name for name in ("covariates", "group") if name in given]
    if learnt and has_null(family):
        raise ValueError(
            f"a null cannot go with {learnt[0]}=, which gives each position a centre of its own; "
            "drop the null or the sparsity, and use lfsr() to find the effects of a sure sign"
        )
    terms: tuple[Term, ...] = ()
    axes = len(measured("y", y).opened.values.shape) - bool(family.replicates) if learnt else 0
    if "covariates" in given:
        terms = design.terms_of(design.columns_of(given["covariates"], axes))
        _check_names(design.coefficient_names(terms), [*family.parameters, "group_scale"])
    scale = given.get("group_scale", UNKNOWN) if "group" in given else None
    grouping = design.grouping_of(given["group"], axes) if "group" in given else ()
    return Regression(family, "offset" in given, terms, scale, grouping)


def has_null(family: Compound) -> bool:
    """Whether X may be exactly some value."""
    null = getattr(family.source, "null", None)
    return null is not None and family.known.get("sparsity") != 0


def _are_names(data: object, y: object) -> bool:
    if not (isinstance(data, list) and data and all(isinstance(each, str) for each in data)):
        return False
    return (len(data),) != measured("y", y).opened.values.shape[-1:]


def _can_shift(family: Compound) -> bool:
    if family.engine == "members":
        return family.source.centre is not None and _link(family) is not None
    return family.engine == "flexible" and _link(family) is not None


def _link(family: Compound) -> Link:
    source = family.source
    domain = source.parameters[source.centre] if source.centre else family.channel.accepts
    return link_of(getattr(source, "_slab", source).support if source.centre else domain)  # type: ignore[return-value]


def _check_names(names: list[Hashable], taken: list[Hashable]) -> None:
    if not names:
        raise ValueError("covariates has no column of numbers or of two or more categories")
    for name in names:
        if name in taken or names.count(name) > 1:
            raise ValueError(
                f"covariates has a column {name!r}, the name of a parameter too; rename it"
            )
