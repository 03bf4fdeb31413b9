"""A family's members, weighted by readings."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import numpy as np

from cmix import _plan
from cmix._data.containers import SliceLabels
from cmix._data.layout import AxisLike
from cmix._data.positions import Positions
from cmix._data.ragged import merged
from cmix._data.summaries import CLEAN, Summary
from cmix._data.times import DATES
from cmix._decision.losses import Function, as_loss, check_level
from cmix._errors import Impossible
from cmix._fit import blame, joint, record, shortcut
from cmix._fit.engines import (
    Groups,
    fits_alone,
    kind_of,
    of_members,
    refuse_memory,
    singles,
    with_members,
)
from cmix._fit.models import without_blanks
from cmix._fit.parameters import ParameterPosterior
from cmix._fit.posterior import Posterior
from cmix._fit.result_types import Readings
from cmix._fit.steps import chunked, estimate, read, weigh
from cmix._lazy import once
from cmix._mixture.mixture import Mixture
from cmix._mixture.rule import Rule
from cmix._stored import Fields, Stored
from cmix._typing import Array, Foreign, Labels, Real
from cmix.families.base import Family

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cmix._data.containers.base import Measured
    from cmix._fit.by import LongPositions, Places
    from cmix._fit.source import SourceLaw
    from cmix.diagnostics import Diagnosis


class Fit(Stored):
    """A family's members, weighted by readings. `cmix.fit` makes one; it cannot be changed.

    Methods that take readings apply the fitted weights to them; only `update` reweighs. With
    `axis`, attributes gain the other axes in front, and `fit[i]` is one slice's fit. With `by`
    they have an entry for each of the `labels`, and `fit[label]` is one fit.

    Attributes:
        method: `"mixture"` or `"plugin"`.
        axis: As given to `cmix.fit`.
    """

    method: str
    axis: AxisLike
    _declared: Family
    _tol: float | None
    _batch_shape: tuple[int, ...]
    _required: tuple[str, ...]
    _summary: Summary
    _mixtures: Groups
    _labels: SliceLabels | None
    _units: Mapping[str, str]
    _stored_plan: str = ""

    def __init__(
        self,
        family: Family,
        method: str,
        tol: float | None,
        axis: object,
        batch_shape: tuple[int, ...],
        required: tuple[str, ...],
        summary: Summary,
        weighed: Groups,
        labels: SliceLabels | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        vars(self).update(_declared=family, method=method, _tol=tol, axis=axis, _summary=summary)
        vars(self).update(_batch_shape=batch_shape, _required=required, _mixtures=weighed)
        vars(self).update(_labels=labels, _units=dict(units or {}))

    @overload
    def denoise(
        self, y: Readings, loss: object = None, *, out: None = None, **per_position: object
    ) -> Readings: ...

    @overload
    def denoise(
        self,
        y: "ArrayLike | Measured",
        loss: object = None,
        *,
        out: Array | None = None,
        **per_position: object,
    ) -> Array: ...

    @np.errstate(all="ignore")
    def denoise(
        self, y: Foreign, loss: object = None, *, out: Array | None = None, **per_position: object
    ) -> Foreign:
        """Estimates for the readings `y` under the fitted weights. See `cmix.denoise`."""
        family = self._declared
        loss = as_loss(loss, family)
        if out is None and self._is_one_table(y, per_position) and not isinstance(loss, Function):
            rule = Rule.of_law(self._mixtures[0][1], loss.decide, loss.kind)
            estimates = shortcut.applied(y, family, rule, loss.dtype(family, y.dtype))
            if estimates is not None:
                return estimates
        positions = self._read(y, per_position)
        return estimate(positions, self._anchored(positions)._mixtures, family, loss, out)

    @overload
    def posterior(self, y: Readings, **per_position: object) -> Posterior[Readings]: ...

    @overload
    def posterior(self, y: "ArrayLike", **per_position: object) -> Posterior[Array]: ...

    @np.errstate(all="ignore")
    def posterior(self, y: object, **per_position: object) -> Posterior[Foreign]:
        """Each position's law of X."""
        positions = self._read(y, per_position, keep=True)
        return posterior_at(self._anchored(positions), positions)

    @overload
    def predictive(self, y: Readings, **per_position: object) -> Readings: ...

    @overload
    def predictive(self, y: "ArrayLike", **per_position: object) -> Array: ...

    @np.errstate(all="ignore")
    def predictive(self, y: Foreign, **per_position: object) -> Foreign:
        """The probability, or the density, of each entry of `y` as one further reading."""
        rules = [(slices, Rule.of_predictive(mixture)) for slices, mixture in self._mixtures]
        if self._is_one_table(y, per_position):
            found = shortcut.applied(y, self._declared, rules[0][1], np.dtype(float))
            if found is not None:
                return found
        return self._read(y, per_position).apply(rules, np.dtype(float))

    @np.errstate(all="ignore")
    def self_information(self, x: object, y: object, **per_position: object) -> Real:
        """−ln Q(x | y) of whole sequences, in nats; inf where `x` cannot lie behind `y`.

        The mixture weighs y and the pairs (x, y) afresh, from the priors. The plug-in uses its
        fitted member. Positions where x or y is missing are left out.
        """
        mixtures = with_members(
            self._declared, self._mixtures, "evidence, which self-information needs"
        )
        if not all(of_members(mixture) for _, mixture in mixtures):
            raise ValueError("self-information needs a family whose X are independent given θ")
        positions = self._read(y, per_position)
        readings = positions.with_clean(x).readings
        lengths = []
        for b, mixture in enumerate(singles(mixtures)):
            rows = readings.part(slice(b, b + 1)).summary()
            columns = dict(rows.rows)
            clean = np.broadcast_to(columns.pop(CLEAN), rows.counts.shape)
            summary = Summary(columns, rows.counts)
            try:
                lengths.append(joint.self_information(mixture, clean, summary))
            except Impossible as error:
                error.family = mixture.family
                blame.refuse(error, positions, b)
        return self._labelled(self._shaped(np.array(lengths)))

    @np.errstate(all="ignore")
    def update(self, more_y: object, **per_position: object) -> "Fit":
        """The fit of the earlier readings and `more_y` together, from their summaries."""
        refuse_memory(self._declared, "update", "join the readings, and fit the whole series")
        return self._updated(self._read(more_y, per_position, update=True))

    def diagnose(self, loss: object = None, level: float = 0.95) -> "Diagnosis":
        """What not knowing the truth may cost under `loss`, and whether the family fits at all.

        The result prints in plain words. `level` is the confidence of its `regret_bound`.
        """
        from cmix._fit.diagnosing import diagnosis_of

        return diagnosis_of(self, as_loss(loss, self._declared), check_level("level", level))

    def parameter(self, name: str | int) -> ParameterPosterior:
        """One parameter's posterior, with `mean`, `std`, `cdf`, `ppf` and `interval`."""
        return ParameterPosterior(self, name)

    @np.errstate(all="ignore")
    def source(self, **per_position: object) -> "SourceLaw":
        """The law of a new X, whose `interval` is the prediction interval.

        Args:
            **per_position: Any data that X's law depends on, such as `covariates`.
        """
        from cmix._fit.source import SourceLaw

        return SourceLaw(self, per_position)

    @property
    def family(self) -> Family:
        """The family, with UNKNOWN's resolved priors. With `axis`, each `fit[i]` has its own."""
        return self._declared if self._batch_shape else self._mixtures[0][1].family

    @property
    def plan(self) -> str:
        """Which engine and accelerations ran, in one line."""
        return self._stored_plan or _plan.describe(m.plan for _, m in self._mixtures)

    @property
    def members(self) -> dict[str, Array]:
        """One array of the members' values for each parameter that is not known."""
        with_members(self._declared, self._mixtures, "members", AttributeError)

        def values(name: str, mixture: Mixture) -> Array:
            return mixture.family.named(mixture.posterior.members)[name]

        return {name: self._stacked(partial(values, name), "edge") for name in self._declared.free}

    @property
    def weights(self) -> Array:
        """The members' posterior weights. Slices with fewer members are padded with zeros."""
        return self._stacked(lambda mixture: mixture.posterior.weights, "constant")

    @property
    def log_evidence(self) -> Real:
        """ln Q(y), the log-probability of the readings under the mixture."""
        return self._log_probability("mixture", "log_likelihood")

    @property
    def log_likelihood(self) -> Real:
        """The maximised log-likelihood of a plug-in fit."""
        return self._log_probability("plugin", "log_evidence")

    @property
    def dropped_mass(self) -> Real:
        """A certified bound on the posterior mass that truncation left out."""
        return self._reported("dropped_mass")

    @property
    def quadrature_error(self) -> Real:
        """The estimated error of integration over continuous parameters."""
        return self._reported("quadrature_error")

    @property
    def likelihood_gap(self) -> Real:
        """For the plug-in of `sources.Flexible`: a certified bound on how far `log_likelihood` is
        below its maximum, in nats.
        """
        if self.method != "plugin":
            raise AttributeError('only a fit with method="plugin" can have a likelihood_gap')
        return self._reported("likelihood_gap")

    @property
    def labels(self) -> Labels:
        """With `by`, the slices' labels, in the order of this fit's results. Otherwise None."""
        return self._labels.container.axes[0].labels if self._labels and self._is_by else None

    @property
    def _is_by(self) -> bool:
        return self.axis is None and bool(self._batch_shape)

    def _reported(self, name: str) -> Real:
        """A number for each slice, if the engine's results have one of this name."""
        parts: list[Array] = [np.empty(0)]
        for slices, inference in self._mixtures:
            if not hasattr(inference, name):
                refusal = kind_of(self._declared).instead or "this fit has no {}"
                raise AttributeError(refusal.format(name))
            values = np.atleast_1d(getattr(inference, name))
            values = (
                values if inference.which is None or values.size == 1 else values[inference.which]
            )
            parts.append(np.broadcast_to(values, slices.stop - slices.start))
        return self._labelled(self._shaped(np.concatenate(parts)))

    @np.errstate(all="ignore")
    def _log_probability(self, method: str, other: str) -> Real:
        if self.method != method:
            raise AttributeError(f'a fit with method="{self.method}" has {other} instead')
        each = np.concatenate([[], *(m.log_evidence for _, m in self._mixtures)])
        return self._labelled(self._shaped(each))

    def _stacked(
        self, get: Callable[[Mixture], Real], padding: Literal["edge", "constant"] | None = None
    ) -> Any:
        """One number for each slice; with a way of `padding`, one for each of its members."""
        mixtures = with_members(self._declared, self._mixtures, "members", AttributeError)
        parts = [m.for_each_sequence(get(m)) for _, m in mixtures]
        parts = parts or [np.empty((0, 0) if padding else 0)]
        if len(parts) > 1 and padding:
            size = max(part.shape[1] for part in parts)
            rest = [(0, 0)] * (parts[0].ndim - 2)
            parts = [np.pad(p, [(0, 0), (0, size - p.shape[1]), *rest], padding) for p in parts]
        return self._shaped(np.concatenate(parts))

    def _shaped(self, array: Array) -> Real:
        array = array.reshape(self._batch_shape + array.shape[1:])
        array.flags.writeable = False
        return array if array.ndim else array.item()

    def _labelled(self, array: Foreign) -> Foreign:
        """One number for each slice, under the slices' labels if they have any."""
        if self._labels is None or not self._batch_shape or array.shape != self._batch_shape:
            return array
        return self._labels.container.wrap(array.copy(), array.dtype)

    def _is_one_table(self, y: object, per_position: dict[str, object]) -> bool:
        plain = type(y) is np.ndarray and y.dtype.kind in "iu" and not per_position
        one = self.axis is None and not self._batch_shape
        return plain and one and self._declared.tabulates and self._unanchored is None

    @once
    def _unanchored(self) -> Array | None:
        """The slices whose default priors had no readings to follow, if any."""
        if not (self._declared.unknown or self._declared.engine == "flexible"):
            return None
        return empty if (empty := self._summary.size == 0).any() else None

    def _anchored(self, positions: Positions) -> "Fit":
        """This fit; or if it had no readings at all, that of the new ones."""
        if self._unanchored is None:
            return self
        found = self._unanchored & (positions.readings.summary().size > 0)
        if not found.any():
            return self
        if self._unanchored.all():
            return self._updated(positions)
        raise ValueError(
            f"{positions.slice_name(int(found.argmax()))} had no readings for the default priors "
            "to follow, so this fit cannot judge new ones there; add them with fit.update(y)"
        )

    def _updated(self, positions: Positions) -> "Fit":
        summary = merged(self._summary, positions.readings.summary(), fits_alone(self._declared))
        labels = positions.slice_labels() if self._is_by else self._labels
        weighed = list(weigh(positions, summary, self._declared, self.method, self._tol))
        return self._like(self.axis, positions.batch_shape, summary, weighed, labels)

    def _read(
        self, y: object, per_position: dict[str, object], keep: bool = False, update: bool = False
    ) -> Positions:
        for name in (*self._required, *["by"] * self._is_by):
            if per_position.get(name) is None and name != DATES:
                raise TypeError(f"this fit was given {name}=, so give it for these readings too")
        labels = self._labels
        axis = self.axis if labels is None or self._is_by else labels.axis_for(y)
        family = self._declared
        positions = read(y, without_blanks(per_position, family), family, axis, keep)
        positions.check_units(self._units)
        if per_position.get("time") is None and positions.dated != (DATES in self._required):
            which, unit = ("y", "steps") if positions.dated else ("the fitted series", "days")
            raise TypeError(f"only {which} has dates in its index; give time=, in {unit}")
        if self._is_by:
            return cast("LongPositions", positions).numbered_as(self.labels, more=update)
        if positions.batch_shape != positions.layout.batch_shape:
            raise TypeError("this fit was made without by=, so leave it out here too")
        if labels is not None:
            labels.check(positions.slice_labels())
        if positions.layout.batch_shape != self._batch_shape:
            raise ValueError(
                f"y has slices of shape {positions.layout.batch_shape} along axis={self.axis}, but "
                f"this fit has {self._batch_shape}; give as many, or use fit[i] for one"
            )
        return positions

    def _like(
        self,
        axis: AxisLike,
        batch_shape: tuple[int, ...],
        summary: Summary,
        weighed: Groups,
        labels: SliceLabels | None,
    ) -> "Fit":
        call = self._declared, self.method, self._tol
        return Fit(*call, axis, batch_shape, self._required, summary, weighed, labels, self._units)

    def _fields(self) -> Fields:
        return {
            "family": self._declared,
            "method": self.method,
            "tol": self._tol,
            "axis": self.axis,
            "batch_shape": self._batch_shape,
            "required": self._required,
            "summary": record.summary_fields(self._summary),
            "groups": record.group_fields(self._declared, self._mixtures),
            "labels": record.label_fields(self._labels),
            "units": self._units,
            "plan": self.plan,
        }

    @classmethod
    def _restored(cls, fields: Fields) -> "Fit":
        summary = record.restored_summary(**fields["summary"])
        groups = record.restored_groups(fields["family"], fields["groups"], summary)
        labels = fields["labels"] and record.restored_labels(**fields["labels"])
        names = "family", "method", "tol", "axis", "batch_shape", "required", "units"
        fit = cls(**{n: fields[n] for n in names}, summary=summary, weighed=groups, labels=labels)
        vars(fit)["_stored_plan"] = fields["plan"]
        return fit

    def __getitem__(self, index: Any) -> "Fit":
        if not self._batch_shape:
            raise TypeError("this fit is of one sequence; fit with axis= or by= to get slices")
        if self._is_by:
            index = self._places[index]
        elif self._labels is not None:
            index = self._labels.position(index)
        chosen = np.arange(math.prod(self._batch_shape)).reshape(self._batch_shape)[index]
        starts = np.array([slices.start for slices, _ in self._mixtures])
        weighed = []
        for place, b in enumerate(chosen.flat):
            slices, mixture = self._mixtures[np.searchsorted(starts, b, "right") - 1]
            weighed.append((slice(place, place + 1), mixture.single(b - slices.start)))
        summary = self._summary.take(np.ravel(chosen))
        labels = self._labels.chosen(chosen) if self._labels and chosen.ndim else None
        axis = self.axis if chosen.ndim == len(self._batch_shape) else -1 if chosen.ndim else None
        return self._like(axis, chosen.shape, summary, weighed, labels)

    def __iter__(self) -> "Iterator[Fit]":
        """Each slice's fit: in the order of `labels`, or along the first axis."""
        if not self._batch_shape:
            raise TypeError("this fit is of one sequence; fit with axis= or by= to get slices")
        return (self[k] for k in (self.labels if self._is_by else range(self._batch_shape[0])))

    def __contains__(self, label: object) -> bool:
        if not self._is_by:
            raise TypeError("only a fit with by= has labels to look among")
        return label in self._places

    @once
    def _places(self) -> "Places":
        from cmix._fit.by import Places

        return Places(self.labels)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a fit cannot be changed; update() returns a new one")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __repr__(self) -> str:
        from cmix._fit import printing

        return printing.fit_as_text(self)

    def _repr_html_(self) -> str:
        from cmix._fit import printing

        return printing.fit_as_html(self)


def posterior_at(fit: Fit, positions: Positions) -> Posterior[Foreign]:
    """A fit's posterior at readings that have been checked."""
    return (chunked().ChunkedPosterior if positions.lazy else Posterior)(fit, positions)
