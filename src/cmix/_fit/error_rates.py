"""The rules for null probabilities and false sign rates, and the members that they may rest on."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from cmix._data.summaries import pick, scattered
from cmix._decision.averaging import Members, Need, Statistic
from cmix._decision.laws.blend import null_of
from cmix._fit.engines import Fitted, Groups, Weighed, inferences, of_members
from cmix._mixture.rule import Rule
from cmix._mixture.slices import Slices
from cmix._typing import Array
from cmix._weights import weighted_sum
from cmix.families.base import Family

_NOTHING = 1e-4  # a share of nulls, or a spread beside X's size, that an optimiser leaves for 0
_ROWS = 256  # on which a plug-in is examined


def null_rules(weighed: Groups, fdr: float = _NOTHING) -> list[tuple[slice, Rule]]:
    """The rules for the null probability, which will be compared with `fdr`."""
    if not all(has_null(mixture) for _, mixture in weighed):
        raise ValueError(
            "this family has no null value, so every position would count as a discovery; give it "
            "a sparsity, as in sparsity=cmix.UNKNOWN, or use cmix.sources.Flexible(null=0), or "
            "judge signs by lfsr()"
        )
    return [
        (slices, Rule.of_law(mixture, lambda law: law.null_probability(), "size"))
        for slices, mixture in _with_doubt(weighed, fdr)
    ]


def sign_rules(weighed: Groups) -> list[tuple[slice, Rule]]:
    """The rules for the local false sign rate: about the null if there is one, and otherwise 0."""
    return [
        (slices, Rule.of_law(mixture, lambda law: law.lfsr(), "size"))
        if has_null(mixture)
        else (slices, Rule.of_law(mixture, lambda law: law.lesser_side(0.0), "size", Need.CDFS))
        for slices, mixture in _with_doubt(weighed, _NOTHING)
    ]


def bounded(family: Family, null: Array) -> Array:
    """The null probabilities, (B, n), by which discoveries are made.

    A flexible source has weak effects that pass for nulls, so the readings bound the nulls' share
    only from above. As Storey (2002) does, this takes that bound: the share at which the dullest
    reading is surely null. Few readings may have no dull one, so the share grows by half at most.
    """
    if getattr(family, "compound", family).engine != "flexible":
        return null
    return null / np.fmax.reduce(null, axis=1, keepdims=True, initial=2 / 3)


def qvalues(family: Family, null: Array, frequency: Array | None = None) -> Array:
    """The least `fdr` at which each position is a discovery, from null probabilities, (B, n)."""
    null = bounded(family, null if frequency is None else np.where(frequency > 0, null, np.nan))
    order = np.argsort(null, axis=1)
    ranked = np.take_along_axis(null, order, axis=1)
    counts = (
        np.ones((1, null.shape[1]))
        if frequency is None
        else np.take_along_axis(frequency, order, 1)
    )
    rates = (counts * ranked).cumsum(axis=1) / counts.cumsum(axis=1)
    rates[:, :-1][ranked[:, :-1] == ranked[:, 1:]] = np.nan  # equal ones are taken together
    least = np.fmin.accumulate(rates[:, ::-1], axis=1)[:, ::-1]
    found = np.empty(null.shape)
    np.put_along_axis(found, order, np.where(counts > 0, least, np.nan), axis=1)
    return found


def has_null(inference: Weighed) -> bool:
    """Whether X is exactly one value with a probability of its own."""
    if isinstance(inference, Slices):
        return inference.has_null
    if (mixture := of_members(inference)) is None:
        return cast(Fitted, inference).null is not None
    family, posterior = mixture.family, mixture.posterior
    member = Members(family, pick(posterior.members, slice(1), slice(1)), np.ones((1, 1)))
    row = {
        name: column[:1, :1] if column.size else np.ones((1, 1))
        for name, column in mixture.summary.rows.items()
    }
    return null_of(family.conditional(*member.arguments(row))) is not None


def _with_doubt(weighed: Groups, least_share: float) -> Iterator[tuple[slice, Weighed]]:
    """The same slices, with the mixture in place of each plug-in that leaves no room for error."""
    for slices, mixture in weighed:
        estimated = mixture.method == "plugin" and (
            mixture.family.priors or not of_members(mixture)
        )
        if not (estimated and (certain := _is_certain(mixture, least_share)).any()):
            yield slices, mixture
            continue
        for place, replace in enumerate(certain, slices.start):
            one = mixture.single(place - slices.start)
            if replace:
                yield from inferences(one.family, one.summary, "mixture", one.tol, place)
            else:
                yield slice(place, place + 1), one


def _is_certain(plugin: Weighed, least_share: float) -> Array:
    """Whether each slice's member has next to no nulls, or puts every X on one value beside 0.

    On pure noise the likeliest member often does, and then every position passes for a finding.
    """
    summary = plugin.summary
    if not summary.counts.size:
        return np.zeros(summary.batch, bool)
    chosen = scattered(summary.counts.shape[1], _ROWS)
    rows, counts = pick(summary.rows, slice(None), chosen), summary.counts[:, chosen]

    def average(statistic: Statistic) -> Array:
        values = Rule.of_law(plugin, statistic, "size").on_positions(rows)
        return weighted_sum(counts, values) / counts.sum(axis=1)

    if has_null(plugin):
        return average(lambda law: law.null_probability()) <= least_share
    return average(lambda law: law.std() - _NOTHING * abs(law.mean())) < 0
