"""The law of a new X under a fit: X's posterior at a reading that says nothing."""

import math
from typing import TYPE_CHECKING, cast

import numpy as np

import cmix
from cmix._data.containers import PLAIN, as_numbers
from cmix._data.layout import sample_shape
from cmix._display import with_interval
from cmix._fit.engines import Fitted, Groups, has_memory, kind_of, of_members, singles
from cmix._fit.posterior import Posterior, Seed, Size
from cmix._fit.source_inference import SourceInference
from cmix._fit.steps import read
from cmix._typing import Array, Real
from cmix.families.base import Family
from cmix.families.protocol import is_built_in

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cmix._fit.fitted import Fit
    from cmix._regression.family import Regression

_SILENT = {"se": math.inf, "exposure": 0.0, "trials": 0.0}


class SourceLaw:
    """The law of a new X, with what is unknown averaged over. `Fit.source` makes one.

    With `axis`, results have an entry for each slice, and `x` and `q` broadcast against those.
    """

    def __init__(self, fit: "Fit", per_position: dict[str, object]) -> None:
        family, shape = fit._declared, fit._batch_shape
        if has_memory(family) and isinstance(family.source, cmix.sources.Walk):
            raise ValueError("a Walk has a flat start, and so no source(); append NaN to forecast")
        if family.engine == "flexible" and not _has_silent_reading(family):
            fit = _through_own_channel(fit)
            family = fit._declared
        columns = _silent_columns(fit, per_position)
        if not (_has_silent_reading(family) or has_memory(family)):
            if family.engine != "members":
                raise ValueError("source() needs one of cmix's own channels with covariates")
            groups: Groups = [
                (slice(b, b + 1), cast(Fitted, SourceInference(mixture, columns)))
                for b, mixture in enumerate(map(of_members, singles(fit._mixtures)))
                if mixture
            ]
            fit = fit._like(fit.axis, shape, fit._summary, groups, fit._labels)
        if family.engine == "regression":
            if shape:
                raise ValueError("each label has its own covariates; use fit[label].source()")
            blank = cast("Regression", family).blank_like(columns)
            self._fit, self._law = fit, Posterior(fit, read(blank, columns, family, None))._plain()
            return
        own = np.broadcast_shapes(*(np.shape(cast(Array, c)) for c in columns.values()))
        if shape and own:
            raise ValueError("a fit along axis takes one number for each; or use fit[i].source()")
        y = np.zeros((*shape, 1) if shape else own) + max(family.columns["y"].domain.low, 0)
        y = y + math.nan if has_memory(family) else y
        if family.replicates:
            y = y[..., None].repeat(family.replicates, axis=-1)
        positions = read(y, columns, family, -1 if shape else None)
        self._fit, self._law = fit, Posterior[Array](fit, positions.contained(PLAIN))

    def mean(self) -> Real:
        """The mean."""
        return self._result(self._law.mean())

    def std(self) -> Real:
        """The standard deviation."""
        return self._result(self._law.std())

    def pdf(self, x: "ArrayLike") -> Real:
        """The density of X's continuous part. Values that have a probability are left to `pmf`."""
        return self._result(self._law.pdf(self._beside("x", x)))

    def null_probability(self) -> Real:
        """The share of nulls, π₀: the probability that X is exactly the family's null value."""
        return self._result(self._law.null_probability())

    def pmf(self, x: "ArrayLike") -> Real:
        """P(X = x)."""
        return self._result(self._law.pmf(self._beside("x", x)))

    def cdf(self, x: "ArrayLike") -> Real:
        """P(X ≤ x)."""
        return self._result(self._law.cdf(self._beside("x", x)))

    def sf(self, x: "ArrayLike") -> Real:
        """P(X > x)."""
        return self._result(self._law.sf(self._beside("x", x)))

    def ppf(self, q: "ArrayLike") -> Real:
        """The smallest x with P(X ≤ x) ≥ q, for 0 < q < 1."""
        return self._result(self._law.ppf(self._beside("q", q)))

    def interval(self, level: float = 0.95) -> tuple[Real, Real]:
        """The ends of the equal-tailed prediction interval that holds at least `level`."""
        low, high = self._law.interval(level)
        return self._result(low), self._result(high)

    def sample(self, size: Size = (), rng: Seed = None) -> Real:
        """Independent draws, with the axes `size` in front."""
        return self._result(self._law.sample(sample_shape(size), rng))

    def _beside(self, name: str, values: "ArrayLike") -> Array:
        numbers = as_numbers(name, values)
        if not ((shape := self._fit._batch_shape) and numbers.ndim):
            return numbers
        try:
            np.broadcast_shapes(numbers.shape, shape)
        except ValueError:
            raise ValueError(
                f"{name} has shape {numbers.shape}, and this fit's slices have {shape}; give one "
                f"for each slice, or for every {name} in every slice give it the shape "
                f"{numbers.shape + (1,) * len(shape)}"
            ) from None
        return numbers[..., None]

    def _result(self, values: Array) -> Real:
        return self._fit._labelled(values[..., 0]) if self._fit._batch_shape else values

    def __repr__(self) -> str:
        if self._law._positions.layout.shape:
            return f"<Law of a new X, of shape {np.shape(self.mean())}>"
        median, interval = with_interval(*np.ravel(self.ppf([0.025, 0.5, 0.975])))
        return f"<Law of a new X: median {median}, 95% interval {interval or median}>"


def _has_silent_reading(family: Family) -> bool:
    own = is_built_in(family) and is_built_in(getattr(family, "channel", family))
    return own and bool(family.columns.keys() & _SILENT)


def _through_own_channel(fit: "Fit") -> "Fit":
    """The same flexible sources with no readings, under cmix's channel for the same X."""
    source, accepts = fit._declared.source, fit._declared.channel.accepts
    kind = "Normal" if accepts.low < 0 else "Poisson" if accepts.high > 1 else "Binomial"
    family, fields = cmix.Compound(source, getattr(cmix.channels, kind)()), fit._fields()
    rows = {name: np.ones((1, 0)) for name in family.columns}
    shape = (fit._summary.batch, 0)
    summary = {"rows": rows, "counts": np.ones(shape), "shape": shape}
    return fit._restored(fields | {"family": family, "summary": summary, "required": ()})


def _silent_columns(fit: "Fit", given: dict[str, object]) -> dict[str, object]:
    """The user's per-position data, and for the noise's those of a reading that says nothing."""
    family, rows = fit._declared, fit._summary.rows
    silent = _SILENT if _has_silent_reading(family) else {}
    of_channel = getattr(getattr(family, "channel", None), "columns", {})
    noise = {*of_channel, *silent} & family.columns.keys() - {"y"}
    columns = {name: data for name, data in given.items() if data is not None}
    if named := columns.keys() & noise:
        raise TypeError(f"{min(named)}= describes a reading, and a new X has none; leave it out")
    for name in fit._required:
        if name not in {*noise, *columns, *kind_of(family).optional}:
            raise TypeError(f"this fit was given {name}=, so give it for the new X too")
    for name in noise:
        columns[name] = silent.get(name, rows[name].flat[0] if rows[name].size else 1.0)
    return columns
