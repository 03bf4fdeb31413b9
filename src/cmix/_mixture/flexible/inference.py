"""Step 2 for a flexible source: the components, and how many readings each holds."""

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace

import numpy as np

from cmix import channels
from cmix._binning.coordinates import BinCoordinates, standardised
from cmix._binning.rounding import coarsened
from cmix._core import collapsed
from cmix._data.summaries import Summary, pick, scattered
from cmix._decision.averaging import Need
from cmix._errors import ConvergenceError
from cmix._lazy import once
from cmix._mixture.first_stage import learn_noise
from cmix._mixture.flexible import backgrounds, strata, student
from cmix._mixture.flexible.components import TOL, Components, Model, Scales
from cmix._mixture.flexible.compression import BAND_EDGE, Sequences
from cmix._mixture.flexible.gap import likelihood_gap
from cmix._mixture.flexible.laws import FlexibleLaws
from cmix._mixture.flexible.membership import Membership
from cmix._mixture.flexible.strata import Strata, StratifiedLaws
from cmix._mixture.interface import Query
from cmix._mixture.mixture import Mixture
from cmix._mixture.pseudo_observations import coordinates_near
from cmix._plan import Compression, Plan, thresholds
from cmix._typing import Array, Generator, Named, Rows
from cmix._weights import weighted_sum
from cmix.families.base import Family

_HELD = 2**11  # rows of small slices that are solved together
_MANY = 2**15  # rows, from which it pays to interpolate quantiles, or means in normal noise
_LARGE_COUNT = 40


class _Plan(Plan):
    def first_level(self, rows: int, closed_form: bool) -> int:
        return 0  # a node costs as much as a pass over a hundred rows


class FlexibleInference:
    """The `Inference` of a flexible source, for B sequences.

    Attributes:
        totals: (B, K). Each component's prior mass plus the readings that it holds; under the
            plug-in, the second alone.
        binned: Whether the rows were compressed to find those.
        strata: For one sequence whose X goes with `se`, the sources that judge its readings.
        circular: Whether its `se` was computed from its readings instead, which no strata mend.
    """

    which = None
    strata: Strata | None = None
    circular = False

    def __init__(
        self,
        family: Family,
        summary: Summary,
        method: str,
        tol: float | None,
        components: Components,
        totals: Array,
        binned: bool,
    ) -> None:
        self.family, self.summary, self.method, self.tol = family, summary, method, tol
        self.components, self.totals, self.binned = components, totals, binned
        self.null, self._limits = components.model.null, thresholds()

    @once
    def plan(self) -> Plan:
        engine = "nonparametric maximum likelihood"
        engine = engine if self.method == "plugin" else "collapsed variational Bayes"
        engine += " in strata of se" * bool(self.strata)
        batched = self.summary.batch > 1
        compression: Compression = "bins" if self.binned else "none"
        return _Plan(engine, self._limits, not batched, compression, batched)

    @property
    def accuracy(self) -> float:
        return self.tol or TOL

    @once
    def _membership(self) -> Membership:
        return Membership(self.summary)

    def _laws(self, rows: Named | None) -> FlexibleLaws | StratifiedLaws:
        """Laws for these rows; for no rows, those of new readings."""
        if rows is None or self.method == "plugin":
            fitted = np.zeros((1, 1), bool)
        elif (fitted := self._membership(rows)).size and fitted.all() == fitted.any():
            fitted = fitted[:1, :1].copy()  # then it holds between the rows too
        laws = FlexibleLaws(self.components, self.totals, fitted)
        return StratifiedLaws(laws, self.strata) if self.strata else laws

    def refine(self, query: Query) -> FlexibleLaws | StratifiedLaws:
        return self._laws(None if query.need is Need.PREDICTIONS else query.rows)

    def bin_coordinates(self, query: Query) -> BinCoordinates | None:
        cheap = self.components.model.kind is channels.Normal and query.need is Need.MEANS
        if (cheap or query.need is Need.CDFS) and query.rows["y"].size < _MANY:
            return None
        laws = self.refine(query)
        if isinstance(laws, StratifiedLaws) or laws.fitted.size > 1:  # several formulas hold
            return None
        model, centre = self.components.model, self.components.centres[0, 0].item()
        if model.over_backgrounds and query.rows["y"].size < backgrounds.INTERPOLATED:
            return None
        if model.estimated:
            if (y := query.rows["y"][0]).size < student.INTERPOLATED:
                return None
            known = SimpleNamespace(**model.estimated.known)
            return model.estimated.coordinates_about(known, centre, y[scattered(y.size, 256)])
        if model.kind not in (channels.Normal, channels.StudentT):
            return self._of_ratios(query) or self._of_pair(query)
        noise = float(model.channel.known["noise"])
        return standardised(centre, noise) if noise else None

    def _of_pair(self, query: Query) -> BinCoordinates | None:
        model = self.components.model
        heaviest = model.atoms + int(self.totals[0, model.atoms :].argmax())
        member = self.components.members(np.s_[0, heaviest : heaviest + 1])
        return coordinates_near(model.pair, self.summary, member, query.rows)

    def _of_ratios(self, query: Query) -> BinCoordinates | None:
        """For large counts, whose rules change far faster with the raw estimate than across it."""
        model, centres, _ = self.components
        if not (model.kind and model.compiled) or query.need is Need.PREDICTIONS:
            return None
        if any(query.rows[name].size == 1 for name in model.channel.columns):
            return None
        sample = pick(query.rows, slice(1), scattered(query.rows["y"].size, 256))
        binomial, swap = model.kind is channels.Binomial, centres[0, 0] > 0
        counts = sample["trials"] - sample["y"] if binomial and swap else sample["y"]
        typical = np.sort(counts[0])[counts.size * 3 // 4]
        if typical < _LARGE_COUNT:
            return None

        def forward(rows: Rows) -> tuple[Array, Array]:
            if not binomial:
                return (rows.y + 0.5) / rows.exposure, rows.y
            count = rows.trials - rows.y if swap else rows.y
            return (count + 0.5) / (rows.trials - count + 0.5), count

        def backward(ratio: Array, count: Array) -> Named:
            other = (count + 0.5) / ratio
            if not binomial:
                return {"y": count, "exposure": other}
            other = np.where(other >= 1.5, other - 0.5, math.nan)  # such cells are not trusted
            return {"y": other if swap else count, "trials": count + other}

        level = min(int(math.log2(typical) / 2) - 1, 4)
        return BinCoordinates(("ratio", "count"), forward, backward, levels=(level, 0))

    def single(self, sequence: int) -> "FlexibleInference":
        if self.summary.batch == 1:
            return self
        one = slice(sequence, sequence + 1)
        call = self.family, self.summary.take(one), self.method, self.tol
        return FlexibleInference(*call, self.components.take(one), self.totals[one], self.binned)

    def draw(self, rows: Named, out: Array, rng: Generator) -> None:
        """Fills `out`, (draws, R), with independent values of X at a single sequence's rows."""
        self._laws(rows).draw(rows, out, rng)

    @once
    def log_evidence(self) -> Array:
        """The plug-in's maximised log-likelihood."""
        if self.method != "plugin":
            raise AttributeError(
                "a Flexible fit has no log_evidence, since its components are placed by the "
                "readings; compare fits by their predictive on held-out readings"
            )
        laws = FlexibleLaws(self.components, self.totals, np.zeros((1, 1), bool))
        return weighted_sum(self.summary.counts, laws.log_predictive(self.summary.rows))

    @once
    def likelihood_gap(self) -> Array:
        """A bound, in nats, on how much likelier other weights of these components could be.

        It holds for the readings themselves, whatever was compressed to find the weights.
        """
        return np.array([_gap(self.single(b)) for b in range(self.summary.batch)])

    def stored(self) -> dict[str, object]:
        """What `restored` needs."""
        _, centres, widths = self.components
        law = {name: getattr(self.family, name) for name in self.family.noise_law}
        own = {"centres": centres, "widths": widths, "totals": self.totals, "binned": self.binned}
        return own | law | (self.strata.stored() if self.strata else {})


def _gap(fit: FlexibleInference) -> float:
    return likelihood_gap(fit.components, fit.totals[0], fit.summary, fit.accuracy)


def restored(
    family: Family, summary: Summary, method: str, tol: float | None, fields: Mapping[str, Array]
) -> FlexibleInference:
    """The inference whose `stored()` gave these fields."""
    centres, widths, totals = (np.array(fields[n], float) for n in ("centres", "widths", "totals"))
    if family.noise_law:
        family = family._with({name: fields[name] for name in family.noise_law})
    components = Components(Model(family, tol), centres, widths)
    binned = bool(fields["binned"])
    inference = FlexibleInference(family, summary, method, tol, components, totals, binned)
    if "strata" in fields:
        inference.strata = Strata.restored(components, fields)
    return inference


def inferences(
    family: Family, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, FlexibleInference]]:
    """Step 2 on consecutive groups of sequences: short ones together, and long ones alone."""
    if family.noise_law and summary.batch != 1:  # each slice has its own first stage
        for b in range(summary.batch):
            yield from inferences(family, summary.take(slice(b, b + 1)), method, tol, start + b)
        return
    family = learn_noise(family, summary, method, Mixture, averaged=True)
    model, length = Model(family, tol), summary.counts.shape[1]
    step = 1 if length > min(thresholds().compressed, _HELD) else max(_HELD // max(length, 1), 1)
    for first in range(0, summary.batch, step):
        part = summary if summary.batch <= step else summary.take(slice(first, first + step))
        inference, overdrawn = _fitted(model, family, part, method, tol)
        if overdrawn is None or not overdrawn.any():
            yield slice(start + first, start + first + part.batch), inference
            continue
        for b, unit in enumerate(overdrawn.tolist()):
            one = inference.single(b)
            if unit:
                _stratify(one, unit)
            yield slice(start + first + b, start + first + b + 1), one


def _fitted(
    model: Model, family: Family, part: Summary, method: str, tol: float | None
) -> tuple[FlexibleInference, Array | None]:
    """One source for each sequence; and for those that need strata, an edge of their `se`."""
    rows, limit = part, thresholds().compressed
    if not part.counts.shape[1]:
        rows = Summary({name: np.ones((1, 1)) for name in part.rows}, np.zeros((part.batch, 1)))
    elif part.counts.shape[1] > limit and getattr(model.channel, "has_counts", False):
        rows = coarsened(part, model.tol)
    sequences = Sequences(model, rows)
    scales, rough = sequences.scales, 0
    size = scales[:, Scales._fields.index("readings")]
    components, masses = sequences.components()
    if binned := rows.counts.shape[1] > limit:
        rows, rough = sequences.compressed(model.tol)
    del sequences
    totals = _totals(components, masses, rows, rough, method == "plugin", model.tol)
    inference = FlexibleInference(family, part, method, tol, components, totals, binned)
    normal = model.kind is channels.Normal or model.estimated
    if not normal or method == "plugin" or part.rows["se"].shape[1] < 2:
        return inference, None
    if not (enough := size >= strata.FEWEST).any():
        return inference, None
    if rough:
        rows = Summary(pick(rows.rows, slice(1), slice(rough)), rows.counts[:, :rough])
    unit = BAND_EDGE * scales[:, Scales._fields.index("fine")]
    enough &= strata.are_overdrawn(components, totals, rows, unit)
    return inference, enough * unit / (model.channel.known["noise"] or 1)


def _stratify(one: FlexibleInference, unit: float) -> None:
    model = one.components.model
    edges, parts = strata.split(model, one.summary, unit)
    if edges.size and strata.follow_the_readings(parts, float(model.channel.known["noise"])):
        one.circular = True
    elif edges.size:
        fits = (_fitted(model, one.family, p, one.method, one.tol)[0] for p in parts)
        one.strata = Strata(edges, [(fit.components, fit.totals) for fit in fits])


def _totals(
    components: Components, masses: Array, rows: Summary, rough: int, plugin: bool, tol: float
) -> Array:
    likelihood, counts = components.likelihood(rows.rows, False), components.model.telling(rows)
    if likelihood.shape[1] != counts.shape[1]:  # every column is constant
        counts = counts.sum(axis=1, keepdims=True)
    if plugin:  # a barrier costs at most its mass in log-likelihood
        masses = np.where(masses > 0, masses.clip(1e-6), 0)
        masses *= tol / masses.sum(axis=1, keepdims=True)
    settings = masses, min(max(tol, 1e-8), 1e-2), not plugin
    totals, attempts = collapsed.solve(likelihood, counts, *settings, rough)
    if rough and attempts.max() == collapsed.UNSOLVED:
        totals, attempts = collapsed.solve(likelihood[:, rough:], counts[:, rough:], *settings)
    if attempts.max() == collapsed.UNSOLVED:
        raise ConvergenceError(
            f"the weights of the flexible source did not settle to tol={tol}; give a larger tol"
        )
    return totals
