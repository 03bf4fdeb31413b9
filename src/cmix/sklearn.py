"""A scikit-learn transformer."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from cmix._data.checks import check_column
from cmix._data.containers import as_numbers, opened
from cmix._data.positions import Positions
from cmix._decision.losses import as_loss
from cmix._fit.calls import fit_with_positions
from cmix._fit.steps import estimate
from cmix._optional import require
from cmix._typing import Array
from cmix.families.base import check_family

_base = require("sklearn.base", "sklearn")
_validation = require("sklearn.utils.validation", "sklearn")

__all__ = ["Denoiser"]

_PER_POSITION = {"se": None, "exposure": None, "trials": None}


class Denoiser(_base.OneToOneFeatureMixin, _base.TransformerMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """Replaces each reading by its estimate, with one fit for each column. NaN stays missing.

    `fit`, `transform` and `fit_transform` take the family's per-position data as keywords. A
    plain vector has one entry for each row, as `sample_weight` does; other shapes broadcast against
    X. In a pipeline, scikit-learn's metadata routing carries them.

    Args:
        family: The laws that may have made each column.
        loss: As in `cmix.denoise`.
        method: `"mixture"` or `"plugin"`.

    Attributes:
        fit_: The `cmix.Fit` of the training rows; `fit_[j]` is column j's.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if X had names that are all strings.
    """

    __metadata_request__fit = _PER_POSITION
    __metadata_request__transform = _PER_POSITION

    def __init__(self, family: Any, loss: Any = None, method: str = "mixture") -> None:
        self.family, self.loss, self.method = family, loss, method

    def fit(self, X: Any, y: Any = None, **per_position: Any) -> Self:
        """Weighs the family's members by each column of X. `y` is ignored."""
        self._fit(X, per_position)
        return self

    def transform(self, X: Any, **per_position: Any) -> Array:
        """The estimates under the fitted weights. New rows do not reweigh."""
        _validation.check_is_fitted(self)
        with self._readings(X, reset=False) as readings:
            return _plain(self.fit_.denoise(readings, self.loss, **_by_row(readings, per_position)))

    @np.errstate(all="ignore")
    def fit_transform(self, X: Any, y: Any = None, **per_position: Any) -> Array:
        """Fits and transforms X, with the same per-position data for both."""
        positions = self._fit(X, per_position)
        family, weighed = self.fit_._declared, self.fit_._mixtures
        return _plain(estimate(positions, weighed, family, as_loss(self.loss, family), None))

    @np.errstate(all="ignore")
    def _fit(self, X: Any, per_position: dict[str, Any]) -> Positions:
        """Sets `fit_`, and returns the checked readings."""
        check_family(self.family, "give one such as cmix.GammaPoisson()")
        if self.family.replicates:
            raise ValueError(
                "family has replicates, but Denoiser takes one reading in each cell; "
                "use cmix.denoise for replicates"
            )
        family = copy.deepcopy(self.family)  # it caches, and parameters must stay as they were
        as_loss(self.loss, family)
        with self._readings(X, reset=True) as readings:
            columns = _by_row(readings, per_position)
            self.fit_, positions = fit_with_positions(
                readings, family, self.method, 0, None, columns
            )
        return positions

    @contextmanager
    def _readings(self, X: Any, reset: bool) -> Iterator[Any]:
        """X as scikit-learn checks it, with a DataFrame's labels kept for alignment.

        cmix checks the values as it reads them. If it refuses, they are checked again here, so that
        a message says X: to scikit-learn's users, y is the target.
        """
        unmasked = as_numbers("X", X) if np.ma.isMaskedArray(X) else X
        values = _validation.validate_data(self, unmasked, reset=reset, ensure_all_finite=False)
        readings = values
        if hasattr(X, "iloc"):
            readings = require("pandas", "pandas").DataFrame(values, X.index, X.columns, copy=False)
        try:
            yield readings
        except ValueError as error:
            raise self._fault_in(values, readings) or error from None

    def _fault_in(self, values: Array, readings: Any) -> ValueError | None:
        domain = self.family.columns["y"].domain
        try:
            _validation.assert_all_finite(values, allow_nan=True, input_name="X")
            check_column("X", values, domain, opened("X", readings).container.locate)
        except ValueError as error:
            if domain.low >= 0 and (values < 0).any():  # scikit-learn's checks want these words
                return ValueError(f"Negative values in data passed to Denoiser: {error}")
            return error
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if column := getattr(self.family, "columns", {}).get("y"):
            tags.input_tags.positive_only = column.domain.low >= 0
            tags.input_tags.categorical = column.domain.whole
        return tags


def _plain(estimates: Any) -> Array:
    return np.require(np.asarray(estimates), requirements="W")


def _by_row(readings: Any, per_position: dict[str, Any]) -> dict[str, Any]:
    """The per-position data, with each vector that labels cannot place stood along the rows."""
    columns = dict(per_position)
    for name, data in per_position.items():
        by_label = hasattr(readings, "iloc") and (hasattr(data, "iloc") or hasattr(data, "dims"))
        if np.ndim(data) == 1 and not by_label:
            if len(data) not in (1, len(readings)):
                raise ValueError(
                    f"{name} has {len(data)} entries, and X has {len(readings)} rows; give one "
                    f"for each row, or for each column write [{name}]"
                )
            columns[name] = as_numbers(name, opened(name, data).values)[:, None]
    return columns
