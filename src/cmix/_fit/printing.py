"""How fits and posteriors read, in a terminal and in a notebook."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from cmix._display import Columns, as_html, counted, rounded, text_table, with_interval
from cmix._errors import ConvergenceError
from cmix._fit import tables
from cmix._fit.engines import has_memory, kind_of
from cmix._fit.error_rates import has_null
from cmix._fit.parameters import marginal_of
from cmix._priors import Choice, Multiples, continuous
from cmix._priors.parametrised import show
from cmix._priors.switching import Switching
from cmix._typing import Array
from cmix.channels._noise_law import Learnt
from cmix.families.base import Family
from cmix.families.compound import Compound

if TYPE_CHECKING:
    from cmix._fit.fitted import Fit
    from cmix._fit.posterior import Posterior

_LEVELS = np.array([0.025, 0.5, 0.975])
_TOL = 2e-3  # of cdfs, which is about as much as two figures show
_ENDS = 5  # rows that are shown at each end of a long table
_SLICES = 6  # that are shown of a fit
_MOST_POSITIONS = 20_000  # of rows that depend on each other, beyond which none is shown


class Line(NamedTuple):
    """One quantity of a fit."""

    name: str
    estimate: str
    interval: str = ""
    prior: str = ""


def fit_as_text(fit: "Fit") -> str:
    lines = [_headline(fit)]
    if fit._batch_shape:
        lines += [f"  {row}" for row in text_table(_slices(fit)).splitlines()]
    for name, estimate, interval, prior in [] if fit._batch_shape else _lines(fit):
        lines.append(f"  {name} = {estimate}" + f" (95% interval {interval})" * bool(interval))
        lines += [f"    prior: {prior}"] * bool(prior)
    return "\n".join(lines + [f"  {note}" for note in _notes(fit)])


def fit_as_html(fit: "Fit") -> str:
    if fit._batch_shape:
        return as_html(_headline(fit), _slices(fit), _notes(fit))
    titles = "", "estimate", "95% interval", "prior"
    cells = zip(titles, zip(*_lines(fit), strict=True), strict=False)
    return as_html(_headline(fit), {title: c for title, c in cells if any(c)}, _notes(fit))


def posterior_as_text(law: "Posterior[object]") -> str:
    headline, columns = _preview(law)
    return f"{headline}\n{text_table(columns)}" if columns else headline


def posterior_as_html(law: "Posterior[object]") -> str:
    return as_html(*_preview(law))


def name_of(family: Family) -> str:
    """The family without its priors."""
    if shifts := getattr(family, "shifts", ""):
        return f"{name_of(family.compound)} with {shifts}"
    if type(family) is not Compound and not has_memory(family):
        return type(family).__name__
    family = cast(Compound, family)
    source = family.source
    named = type(source).__name__ if source.parameters else repr(source)
    return f"{named} through {type(family.channel).__name__} noise"


def in_words(prior: object) -> str:
    """A prior, with rounded numbers."""
    match prior:
        case continuous.Cauchy():
            centre = rounded(prior.centre, prior.scale)
            return f"Cauchy about {centre}, with scale {rounded(prior.scale, prior.scale)}"
        case continuous.HalfCauchy():
            return f"half-Cauchy, with median {rounded(prior.scale, prior.scale)}"
        case continuous.LogNormal():
            median = rounded(prior.median, prior.median)
            return f"log-normal, with median {median} and σ = {rounded(prior.sigma)}"
        case continuous.BetaPrime():
            return f"beta prime, with median {rounded(prior.scale, prior.scale)}"
        case continuous.Beta():
            return f"beta({rounded(prior.a)}, {rounded(prior.b)})"
        case continuous.LogitLogistic():
            share = prior.odds / (1 + prior.odds)
            return f"logit-logistic, with median {rounded(share, min(share, 1 - share))}"
        case Switching():
            return f"beta(1, 2) for a change over {prior.gap:g} steps"
        case continuous.Truncated():
            return f"{in_words(prior.whole)}, from {rounded(prior.low)} to {rounded(prior.high)}"
        case Choice() if prior.values.ndim == 1:
            ends = f"from {rounded(prior.low)} to {rounded(prior.high)}"
            return f"one of {counted(prior.size, 'value')} {ends}"
        case Multiples():
            return f"a multiple of {rounded(prior.unit)}"
    return show(prior)


def _headline(fit: "Fit") -> str:
    positions = counted(fit._summary.size.sum(), "position")
    if fit._batch_shape:
        positions += f" in {counted(math.prod(fit._batch_shape), 'slice')}"
    return f"Fit of {name_of(fit._declared)} to {positions}, by the {_method(fit)}"


def _method(fit: "Fit") -> str:
    return "plug-in" if fit.method == "plugin" else "mixture"


@np.errstate(all="ignore")
def _lines(fit: "Fit") -> list[Line]:
    """Each unknown's median and interval. A source that has none shows X's instead."""
    declared, inference, lines = fit._declared, fit._mixtures[0][1], []
    own = getattr(inference, "priors_in_words", {})  # of a regression's coefficients
    for name in {**dict.fromkeys(declared.free), **own}:
        if not (prior := own.get(name, "")):
            value = getattr(fit.family, name)
            checked = inference.family._parts[name].get(name, value)
            prior = in_words(value.prior if isinstance(value, Learnt) else checked)
        prior += " (the default)" * (name in declared.unknown or name in own)
        law = marginal_of(inference, name, max(_TOL, inference.accuracy))
        try:
            cells = [with_interval(*each) for each in np.reshape(law.ppf(_LEVELS), (-1, 3))]
        except ConvergenceError:
            cells = [(f"about {rounded(m, m)}", "not found") for m in np.ravel(law.mean())]
        estimates, intervals = zip(*cells, strict=True)
        estimate = estimates[0] if len(estimates) == 1 else f"[{', '.join(estimates)}]"
        interval = ", ".join(intervals) * all(intervals)
        lines.append(Line(str(name), estimate, interval, prior * (fit.method == "mixture")))
    source = getattr(declared, "source", None)
    if getattr(source, "engine", "") == "flexible" and fit._summary.size.item():
        lines += _of_a_new_x(fit)
    return lines


def _of_a_new_x(fit: "Fit") -> list[Line]:
    """What a flexible source has in place of parameters."""
    inference, lines = fit._mixtures[0][1], []
    if has_null(inference):  # which is the first component
        totals = cast(Any, inference).totals[0]
        share = totals[0] / totals.sum()
        lines.append(Line("share of nulls", rounded(share, max(min(share, 1 - share), 1e-3))))
    given = {"offset": 0.0} if "offset" in fit._required else {}
    if "covariates" not in fit._required:
        name = "a new X" + " at offset 0" * bool(given)
        lines.append(Line(name, *with_interval(*np.ravel(fit.source(**given).ppf(_LEVELS)))))
    return lines


def _slices(fit: "Fit") -> Columns:
    """The first and the last slices, each with its own medians and intervals."""
    shape, count = fit._batch_shape, math.prod(fit._batch_shape)
    shown, rows = _ends(count, _SLICES // 2, _SLICES), []
    axes = fit._labels.container.axes if fit._labels else ()
    for place, label in zip(shown.tolist(), tables.named(axes, shape, shown), strict=True):
        if fit._is_by:
            one = fit[fit.labels[place : place + 1].tolist()[0]]
        else:
            one = fit[np.unravel_index(place, shape)]
        row = {"": label, "positions": f"{one._summary.size.item():,.0f}"}
        for name, estimate, interval, _ in _lines(one) if one._summary.size.item() else ():
            row[name] = estimate + f" ({interval})" * bool(interval)
        rows.append(row)
    titles = dict.fromkeys(title for row in rows for title in row)
    return _with_gap({t: [row.get(t, "") for row in rows] for t in titles}, shown.size < count)


def _ends(size: int, each: int, most: int) -> Array:
    return np.r_[:each, size - each : size] if size > most else np.arange(size)


def _with_gap(columns: dict[str, list[str]], cut: bool) -> Columns:
    for column in columns.values() if cut else ():
        column.insert(len(column) // 2, "…")
    return columns


def _notes(fit: "Fit") -> list[str]:
    family = fit._declared
    known = [name for name in family.parameters if name not in family.free]
    values = (getattr(family, name) for name in known)
    texts = (show(value) if np.ndim(value) else rounded(float(value)) for value in values)
    notes = ["known: " + ", ".join(map("{} = {}".format, known, texts))] * bool(known)
    if fit._batch_shape and fit.method == "mixture":
        notes.insert(0, "medians, with 95% intervals")
    if fit._is_by:
        return [*notes, "fit[label] is one label's fit, and fit.labels lists them"]
    if fit._batch_shape:
        return [*notes, f"slices have the shape {fit._batch_shape}; fit[i] is one slice's fit"]
    with suppress(AttributeError):  # an engine may have none
        if fit.method == "plugin":
            notes.append(f"log-likelihood {fit.log_likelihood:.2f}")
        else:
            notes.append(f"log evidence {fit.log_evidence:.2f}")
    return notes


def _preview(law: "Posterior[object]") -> tuple[str, Columns]:
    """A headline, and the ends of the table if that is cheap."""
    positions = law._positions
    size = law._size
    headline = f"Posterior of X at {counted(size, 'position')}, under {name_of(law._family)}"
    if positions.lazy or not size:
        return f"{headline}; table() lists them", {}
    shown = _ends(size, _ENDS, 4 * _ENDS)
    try:
        if kind_of(law._family).exchangeable:
            found = tables.estimates_at(law, 0.95, shown)
        elif size <= _MOST_POSITIONS and len(law._mixtures) <= 2 * _ENDS:
            found = {name: column[shown] for name, column in tables.estimates(law, 0.95).items()}
        else:
            return f"{headline}; table() lists them", {}
    except (ValueError, ConvergenceError) as error:
        return f"{headline}: {error}", {}
    columns = {"": tables.labels(positions, shown)}
    for name, values in found.items():
        columns[name] = list(map(rounded, values.tolist(), found["sd"].tolist()))
    return f"{headline}, with 95% intervals", _with_gap(columns, shown.size < size)
