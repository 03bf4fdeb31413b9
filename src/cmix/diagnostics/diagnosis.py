"""How much a fit's estimates may lose to the oracle's, and whether its family fits at all."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cmix._data.summaries import Summary
from cmix._decision.losses import Loss
from cmix._display import as_html
from cmix._information.reading_law import Member, separate_parts
from cmix._mixture.mixture import Mixture
from cmix._stored import Stored
from cmix._typing import Array, Real
from cmix.diagnostics.boundary import BoundarySearch
from cmix.diagnostics.confidence import ConfidenceSet
from cmix.diagnostics.consistency import paragraphs
from cmix.diagnostics.errors import blame_errors
from cmix.diagnostics.goodness import goodness_of_fit
from cmix.diagnostics.learnt import Learnt
from cmix.diagnostics.members import about, as_parameters, in_words, take
from cmix.diagnostics.regrets import Regrets
from cmix.diagnostics.separation import Separation, readings_needed
from cmix.families.base import Family


@dataclass(frozen=True, repr=False, eq=False)
class Diagnosis(Stored):
    """What `Fit.diagnose` found. With `axis`, the findings have an entry for each slice.

    Regrets are per position: the estimates' expected loss given the readings, less the oracle's.
    They assume that the family holds the truth, so the report omits them where it does not fit.
    Under `sources.Flexible` they are NaN: no member is the truth to compare with.

    Attributes:
        positions: How many were fitted.
        expected_regret: The regret averaged over the posterior, so it rests on the priors.
        regret_bound: The greatest regret over the members that the readings do not rule out. If
            the family holds the truth, this covers the true regret with probability `level`.
        fit_pvalue: Small if the readings do not look like those of the likeliest member.
        symptom: What is most amiss with the readings, in words, should `fit_pvalue` be small.
        rivals: The member that sets the bound and the posterior's favourite, as keywords for
            `family.given`; empty if the bound is 0.
        log_likelihood_ratio: Of the first rival to the second.
        readings_needed: About how many readings separate the rivals; inf if none do.
        advice: A call that would cope if the family does not fit; empty if cmix knows none.
        labels: The slices' labels, if they have any.
        by_label: Whether `diagnosis[…]` takes a label, as it does after `by`, or a position.
    """

    loss: str
    level: float
    positions: Real = 0.0
    expected_regret: Real = 0.0
    regret_bound: Real = 0.0
    fit_pvalue: Real = 1.0
    symptom: str | Array = ""
    rivals: tuple[dict[str, Any], ...] | Array = ()
    log_likelihood_ratio: Real = math.nan
    readings_needed: Real = math.nan
    advice: str = ""
    labels: Array | None = None
    by_label: bool = False

    def __getitem__(self, index: Any) -> "Diagnosis":
        if not np.ndim(self.regret_bound):
            raise TypeError("this diagnosis is of one sequence, and has no slices")
        labels = self.labels
        if labels is not None and self.by_label and not isinstance(index, np.ndarray | slice):
            if index not in (listed := labels.tolist()):
                raise KeyError(f"this diagnosis has no slice labelled {index!r}; see its labels")
            index = listed.index(index)
        found = {name: getattr(self, name)[index] for name in _FINDINGS}
        kept = labels[index] if labels is not None and np.ndim(found["regret_bound"]) else None
        return replace(self, **found, labels=kept)

    def __repr__(self) -> str:
        return paragraphs(*self._report())

    def _repr_html_(self) -> str:
        headline, lines = self._report()
        return as_html(headline, notes=lines)

    def _report(self) -> tuple[str, list[str]]:
        headline = f"Diagnosis under the loss {self.loss}"
        if np.ndim(self.regret_bound):
            return f"{headline}, of slices of shape {np.shape(self.regret_bound)}", self._all()
        if not self.positions:
            return headline, ["There are no readings, so nothing was estimated."]
        if self._misfits():
            return headline, [self._on_fit()]
        return headline, [self._on_fit(), self._on_regret(), self._on_rivals()]

    def _misfits(self) -> Array:
        return np.less(self.fit_pvalue, 1 - self.level)

    def _all(self) -> list[str]:
        expected, bounds = np.asarray(self.expected_regret), np.asarray(self.regret_bound)
        if not bounds.size:
            return []
        fits = ~self._misfits()
        failed = [self._name(place) for place in np.flatnonzero(~fits)[:5]]
        named = f": {', '.join(failed)}{', …' * bool((~fits).sum() > 5)}" if failed else ""
        check = (
            f"{(~fits).sum()} of {fits.size} slices fail the check of fit at {1 - self.level:.3g}"
            f"{named}. Index this report to read one slice's."
        )
        check += f" For those that fail, try {self.advice}." * bool(self.advice and not fits.all())
        if not fits.any() or np.isnan(bounds).any():
            return [check]
        worst = np.where(fits, bounds, -1).argmax()
        return [
            check,
            f"Among those that pass, the expected regret per position averages "
            f"{expected[fits].mean():.3g}, and slice {self._name(worst)} has the "
            f"largest bound, {bounds.flat[worst]:.3g}.",
        ]

    def _name(self, place: np.intp) -> str:
        if self.labels is None:
            return str(list(map(int, np.unravel_index(place, np.shape(self.regret_bound)))))
        return repr(str(self.labels.flat[place]).removesuffix(" 00:00:00"))

    def _on_regret(self) -> str:
        if math.isnan(self.regret_bound):
            return "The source's shape was learnt, so there is no oracle to compare with."
        if not (self.regret_bound or self.expected_regret):
            return "Knowing the truth would not improve these estimates."
        return (
            f"Expect to lose {self.expected_regret:.3g} per position more than if the truth were "
            f"known; at most {self.regret_bound:.3g}, with {100 * self.level:.10g}% confidence."
        )

    def _on_rivals(self) -> str:
        if not self.rivals:
            return ""
        worst, favourite = map(in_words, self.rivals)
        said = f"The worst case is {worst}, where the fit favours {favourite}."
        if self.readings_needed == math.inf:
            return f"{said} No number of readings can tell these apart: only the priors do."
        if math.isnan(self.readings_needed):
            return said
        return f"{said} Telling just these two apart takes {about(float(self.readings_needed))}."

    def _on_fit(self) -> str:
        if math.isnan(self.fit_pvalue):
            return f"The fit was not checked: {self.symptom}."
        if not self._misfits():
            p = "p > 0.5" if self.fit_pvalue > 0.5 else f"p = {self.fit_pvalue:.2g}"
            return f"The readings show no sign that the family is wrong ({p})."
        p = "p < 1e-10" if self.fit_pvalue < 1e-10 else f"p = {self.fit_pvalue:.2g}"
        wider = f"try {self.advice}" if self.advice else "choose a wider family"
        return (
            f"The family does not fit ({p}): {self.symptom}. Check the per-position data, or "
            f"{wider}."
        )


_FINDINGS = [field.name for field in fields(Diagnosis)[2:-3]]


@np.errstate(all="ignore")
def diagnose(
    fits: Iterable[Mixture | Learnt], shape: tuple[int, ...], loss: Loss, level: float, advice: str
) -> Diagnosis:
    """The diagnosis of single sequences' fits, which fill the given shape of slices."""
    each = [
        _check_alone(one, loss, level)
        if isinstance(one, Learnt)
        else _diagnose_one(one, loss, level)
        for one in fits
    ]
    if not shape:
        return replace(each[0], advice=advice)
    findings: dict[str, Any] = {
        name: np.fromiter(
            (getattr(one, name) for one in each), object if name in ("symptom", "rivals") else float
        ).reshape(shape)
        for name in _FINDINGS
    }
    return Diagnosis(repr(loss), level, **findings, advice=advice)


def _goodness(law: Family, member: Member, summary: Summary, fitted: Family) -> tuple[float, str]:
    pvalue, symptom = goodness_of_fit(law, member, summary)
    return pvalue, symptom + blame_errors(fitted, summary, symptom)


def _check_alone(law: Learnt, loss: Loss, level: float) -> Diagnosis:
    summary = law.inference.summary
    goodness = _goodness(law, {}, summary, law.inference.family)
    return Diagnosis(repr(loss), level, summary.size.item(), math.nan, math.nan, *goodness)


def _diagnose_one(fitted: Mixture, loss: Loss, level: float) -> Diagnosis:
    family, summary = fitted.family, fitted.summary
    if not (positions := summary.size.item()):
        return Diagnosis(repr(loss), level)
    regrets = Regrets(fitted, loss)
    if not family.priors:
        return Diagnosis(
            repr(loss), level, positions, 0.0, 0.0, *_goodness(family, {}, summary, family)
        )
    # A plug-in's estimates are judged by the same posterior, and the same set, as the mixture's.
    mixture = fitted if fitted.method == "mixture" else Mixture(family, summary, "mixture", None)
    region = ConfidenceSet(mixture, level)
    likeliest: Member
    if family.countable:
        inside, heights = region.countable_members()
        likeliest = take(inside, heights.argmax())
        members, regret = regrets.worst(inside)
    else:
        search = BoundarySearch(region, regrets)
        members, regret = search.run()
        likeliest = search.likeliest
    expected, bound = regrets.average(region.nodes, region.weights), float(regret.max())
    goodness = _goodness(family, likeliest, summary, family)
    found = repr(loss), level, positions, expected, bound, *goodness
    worst = take(members, regret.argmax())
    favourites = (take(region.nodes, index) for index in np.argsort(-region.weights)[:2])
    favourite = next((member for member in favourites if member != worst), None)
    if not bound or favourite is None:
        return Diagnosis(*found)
    measurable = separate_parts(family, summary)
    distance = Separation(family, summary).distance(favourite, worst) if measurable else math.nan
    return Diagnosis(
        *found,
        (as_parameters(family, worst), as_parameters(family, favourite)),
        (region.height(worst) - region.height(favourite)).item(),
        readings_needed(distance, level),
    )
