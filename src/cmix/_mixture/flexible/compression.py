"""Many rows as a few hundred, which give the components nearly the same totals."""

import math
from collections.abc import Callable
from functools import partial, reduce
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from cmix import channels
from cmix._core import cell_points
from cmix._data.summaries import Summary, pick, scattered
from cmix._lazy import once
from cmix._mixture.flexible.components import TOL, Components, Linked, Model, Scales
from cmix._mixture.flexible.links import Link
from cmix._mixture.flexible.narrow import with_pooled, with_precise
from cmix._mixture.flexible.noise import by_degrees
from cmix._typing import Array

BAND_EDGE = 0.97  # of a precise reading's error, so that equal errors lie off the cells' edges
_PILOT = 512  # rows that size the cells
_SURVEYED = 2**15  # readings, beyond which the scales come from the cells' points


class Plane(NamedTuple):
    """Rows as (u, w), in the sense of `cell_points`, and the way back."""

    u: Array
    w: Array
    rows: Callable[[Array, Array], dict[str, Array]]
    counted: bool = False
    kink: float = -math.inf
    noise: float = 1.0

    def summary(self, points: Array) -> Summary:
        """Points (u, w, weight) as rows."""
        rows = self.rows(*points[:2])
        return Summary({name: column[None] for name, column in rows.items()}, points[2:])


class Sequences:
    """One sequence, or several short ones, on the way to their totals."""

    def __init__(self, model: Model, summary: Summary) -> None:
        self.model, self.summary = model, summary
        self._points: Array | None = None
        self._linked: Linked | None = None

    @once
    def _plane(self) -> Plane | None:
        return _plane(self.model, self.summary) if self.summary.batch == 1 else None

    @once
    def scales(self) -> Array:
        """They follow neither the order of the readings, nor whether those are compressed."""
        model, summary = self.model, self.summary
        size = summary.size.max()
        if size <= _SURVEYED or self._plane is None:
            self._linked = model.linked(summary)
            return self._linked.scales(model.null_place)
        some = scattered(summary.counts.shape[1], _PILOT)
        counts = summary.counts[:, some]
        rows = Summary(pick(summary.rows, slice(1), some), counts * (size / max(counts.sum(), 1)))
        # Scales from points depend a little on the cells, and so on the sample that sized those.
        # A second round leaves about a hundredth of that.
        for _ in range(2):
            self._points = _points(model, self._plane, summary.counts[0], model.survey(rows), TOL)
            rows = self._plane.summary(self._points)
        return model.survey(rows)

    def components(self) -> tuple[Components, Array]:
        """With their prior masses."""
        size = self.scales[:, Scales._fields.index("readings")]
        found = with_pooled(*self.model.components(self.scales), self.summary, size)
        linked, self._linked = self._linked, None
        return with_precise(*found, linked) if linked else found

    def compressed(self, tol: float) -> tuple[Summary, int]:
        """Rows with weights that stand for the one sequence's.

        They follow a rougher set that does so too, whose number comes second.
        """
        model, plane, scales = self.model, self._plane, self.scales
        if plane is None and model.estimated and model.estimated.has_one_law:
            strata = by_degrees(self.summary, model.estimated)
            planes = ((_plane(model, part), part.counts[0]) for part in strata)
            parts = (p.summary(_points(model, p, counts, scales, tol)) for p, counts in planes if p)
            return reduce(Summary.merged, parts), 0
        if plane is None:
            return _distinct(self.summary), 0
        points = self._points
        if points is None or tol < TOL:
            points = _points(model, plane, self.summary.counts[0], scales, tol)
        rough = _points(model, plane._replace(u=points[0], w=points[1]), points[2], scales, None)
        if 2 * rough.shape[1] > points.shape[1]:
            return plane.summary(points), 0
        return plane.summary(np.hstack([rough, points])), rough.shape[1]


def _points(model: Model, plane: Plane, counts: Array, found: Array, tol: float | None) -> Array:
    """As `cell_points.points`. With no `tol`, they need only give about the right Jacobian."""
    scales = Scales(*found[0].tolist())
    density, bits = (0.6, 0) if scales.readings <= _SURVEYED else (0.75, int(plane.counted))
    if tol is not None:
        finer = max(TOL / tol, 1) ** 0.25  # a cell's error falls as the fourth power of its width
        density, bits = 1.8 * finer, min(3 - plane.counted + round(math.log2(finer)), 10)
    # The formulas for a background sum over whole counts.
    whole = plane.counted and model.channel.known.get("background")
    points = cell_points.points(
        plane.u,
        plane.w,
        counts,
        centre=scales.centre,
        least=scales.fine / 100,
        narrowest=scales.narrowest,
        bend=2 * scales.bulk / max(scales.narrowest, 0.7 * scales.fine),
        density=density,
        w_bits=30 if whole else bits,
        counted=plane.counted,
        kink=plane.kink,
        noise=plane.noise,
        unit=1 if plane.counted else BAND_EDGE * scales.fine,
    )
    points[1] = points[1].clip(0)  # which rounding may have passed
    return points if points.size else np.array([[1.0], [1], [0]])


def _plane(model: Model, summary: Summary) -> Plane | None:
    """For the channels whose likelihoods are known to be smooth in these two coordinates."""
    y, kind = summary.column("y"), model.kind
    if summary.rows.keys() != model.channel.columns.keys():
        return None
    noise = float(model.channel.known.get("noise", 1))
    if (channel := model.estimated) and channel.has_one_law and summary.rows["df"].size == 1:
        se = np.broadcast_to(channel.typical_se(SimpleNamespace(**summary.rows)), (1, y.size))
        return Plane(
            y, se[0], partial(channel.rows_of_width, summary.rows["df"].item()), noise=noise
        )
    if kind in (channels.Normal, channels.StudentT):
        return Plane(y, summary.column("se"), lambda u, w: {"y": u, "se": w}, noise=noise)
    if kind in (channels.Poisson, channels.NegativeBinomial):
        u = y + 0.5
        np.log(np.divide(u, summary.column("exposure"), out=u), out=u)
        return Plane(u, y, lambda u, w: {"y": w, "exposure": (w + 0.5) * np.exp(-u)}, True)
    if kind is channels.Binomial:
        trials = summary.column("trials")
        u = trials - y
        rarer = np.minimum(u, y)
        u += 0.5
        np.log(np.divide(y + 0.5, u, out=u), out=u)
        if not summary.extent("trials").low:
            u[trials == 0] = math.nan
        return Plane(u, rarer, _of_log_odds, True, kink=0)
    return _additive_plane(model, summary) if y.size > _SURVEYED // 8 else None


def _additive_plane(model: Model, summary: Summary) -> Plane | None:
    """For any channel that adds noise to X, of a width in proportion to at most one column."""
    others = [name for name, column in summary.rows.items() if name != "y" and column.size > 1]
    if len(others) > 1 or type(model.link) is not Link or model.channel.columns["y"].domain.whole:
        return None
    y, (x, error) = summary.column("y"), model.rough(summary.rows)
    w = summary.column(others[0]) if others else np.broadcast_to(1.0, y.shape)
    ratios = error / w
    if not ((x == y).all() and w.min() > 0 and np.ptp(ratios) < 1e-12 * ratios.max()):
        return None
    constants = {name: column[0, :1] for name, column in summary.rows.items()}
    return Plane(
        y, w, lambda u, w: constants | {"y": u} | dict.fromkeys(others, w), noise=ratios.max()
    )


def _of_log_odds(u: Array, rarer: Array) -> dict[str, Array]:
    commoner = (rarer + 0.5) * np.exp(abs(u)) - 0.5
    return {"y": np.where(u < 0, rarer, commoner), "trials": rarer + commoner}


def _distinct(summary: Summary) -> Summary:
    table = np.array([summary.column(name) for name in summary.rows])
    table, which = np.unique(table, axis=1, return_inverse=True)
    rows = {name: column[None] for name, column in zip(summary.rows, table, strict=True)}
    return Summary(rows, np.bincount(which.ravel(), summary.counts[0])[None])
