"""A transformer that denoises columns of readings."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from cmix._data.checks import check_column
from cmix._data.containers import PLAIN, Container, as_numbers, measured
from cmix._data.containers.base import Axis, Measured, Opened
from cmix._data.positions import Positions
from cmix._decision.losses import as_loss
from cmix._fit.calls import fit_with_positions
from cmix._fit.models import Model, family_for
from cmix._fit.steps import estimate
from cmix._optional import require
from cmix._typing import Array, Foreign
from cmix.domains import Domain
from cmix.families.base import Family

if TYPE_CHECKING:
    from sklearn.utils import Tags

_base = require("sklearn.base", "sklearn")
_validation = require("sklearn.utils.validation", "sklearn")

_PER_POSITION = {"se": None, "exposure": None, "trials": None}


class Denoiser(_base.TransformerMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """Replaces each reading by its estimate, with one fit for each column. NaN stays missing.

    `fit`, `transform` and `fit_transform` take the family's per-position data as keywords. A
    plain vector has one entry for each row, as `sample_weight` does; other shapes broadcast against
    X. Or they are columns of X, named by `per_position`. Use that in cross-validation:
    scikit-learn's scorers and `cross_val_predict` route nothing to the rows that they predict.

    Args:
        family: The laws that may have made each column; or a source alone, or nothing, as in
            `cmix.denoise`.
        loss: As in `cmix.denoise`.
        method: `"mixture"` or `"plugin"`.
        per_position: Which columns of X hold such data, by name or by number: `{"se": "error"}`,
            or a list with one for each column of readings. They are left out of the result.

    Attributes:
        fit_: The `cmix.Fit` of the training rows; `fit_[j]` is that of column j of readings.
        n_features_in_: The number of columns.
        feature_names_in_: Their names, if X had names that are all strings.
    """

    __metadata_request__fit = _PER_POSITION
    __metadata_request__transform = _PER_POSITION

    # Defaults for stored estimators that lack them.
    per_position: Mapping[str, str | int | Sequence[str | int]] | None = None
    _same_in_every_row: dict[str, object] = {}

    def __init__(
        self,
        family: Model = None,
        loss: object = None,
        method: Literal["mixture", "plugin"] = "mixture",
        per_position: Mapping[str, str | int | Sequence[str | int]] | None = None,
    ) -> None:
        self.family, self.loss, self.method, self.per_position = family, loss, method, per_position

    def fit(self, X: object, y: object = None, **per_position: object) -> Self:
        """Weighs the family's members by each column of X. `y` is ignored."""
        self._fit(X, per_position)
        return self

    def transform(self, X: object, **per_position: object) -> Array:
        """The estimates under the fitted weights. New rows do not reweigh."""
        _validation.check_is_fitted(self)
        with self._readings(X, per_position, self.fit_._declared, reset=False) as (
            readings,
            columns,
        ):
            columns = self._same_in_every_row | columns
            if absent := [name for name in self.fit_._required if name not in columns]:
                raise TypeError(
                    f"Denoiser was fitted with {absent[0]}=, so give it for these rows too. "
                    "Scorers and cross_val_predict cannot: make it a column of X, and use "
                    f"Denoiser(family, per_position={{{absent[0]!r}: column}})"
                )
            return _plain(self.fit_.denoise(readings, self.loss, out=None, **columns))

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """The names of the columns of readings."""
        names = _base.OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return names[self._split_columns()[0]]

    @np.errstate(all="ignore")
    def fit_transform(self, X: object, y: object = None, **per_position: object) -> Array:
        """Fits and transforms X, with the same per-position data for both."""
        positions = self._fit(X, per_position)
        family, weighed = self.fit_._declared, self.fit_._mixtures
        return _plain(estimate(positions, weighed, family, as_loss(self.loss, family), None))

    @np.errstate(all="ignore")
    def _fit(self, X: object, per_position: dict[str, object]) -> Positions:
        """Sets `fit_`, and returns the checked readings."""
        family = self._family(per_position)
        if family.replicates:
            raise ValueError(
                "family has replicates, but Denoiser takes one reading in each cell; "
                "use cmix.denoise for replicates"
            )
        family = copy.deepcopy(family)  # it caches, and parameters must stay as they were
        as_loss(self.loss, family)
        with self._readings(X, per_position, family, reset=True) as (readings, columns):
            self.fit_, positions = fit_with_positions(
                readings, family, self.method, 0, None, columns
            )
        self._same_in_every_row = {
            name: copy.deepcopy(data)
            for name, data in per_position.items()
            if name in columns and len(readings.opened.values) > 1 and _serves_any_rows(name, data)
        }
        return positions

    def _family(self, per_position: Mapping[str, object]) -> Family:
        """The family that serves these keywords and X's own per-position data."""
        in_table = self.per_position if isinstance(self.per_position, Mapping) else {}
        given = {**per_position, **in_table}
        return family_for(self.family, given, "give one such as cmix.GammaPoisson()")[0]

    def _split_columns(self) -> tuple[list[int], dict[str, list[int]]]:
        """The numbers of X's columns of readings, and of those of each kind of other data."""
        numbers = range(self.n_features_in_)
        known: dict[object, int] = {j: j for j in numbers} | {j - len(numbers): j for j in numbers}
        known.update(zip(getattr(self, "feature_names_in_", ()), numbers, strict=False))
        if not isinstance(self.per_position, Mapping | None):
            raise TypeError('per_position must be a dict such as {"se": column}, or None')
        others = {}
        for name, keys in (self.per_position or {}).items():
            listed = np.atleast_1d(np.array(keys, object)).tolist()
            if absent := [key for key in listed if key not in known]:
                raise ValueError(
                    f"per_position[{name!r}] names {absent[0]!r}, which is no column of X; give "
                    "a column's name or its number"
                )
            others[name] = [known[key] for key in listed]
        taken = {j for some in others.values() for j in some}
        readings = [j for j in numbers if j not in taken]
        for name, some in others.items():
            if not readings or len(some) not in (1, len(readings)):
                raise ValueError(
                    f"per_position[{name!r}] names {len(some)} columns, and X has {len(readings)} "
                    "of readings; name one for all, or one for each"
                )
        return readings, others

    @contextmanager
    def _readings(
        self, X: Foreign, per_position: dict[str, object], family: Family, reset: bool
    ) -> Iterator[tuple[Measured, dict[str, object]]]:
        """The readings in X, with a table's labels kept for alignment, and their other data.

        cmix checks the values as it reads them. If it refuses, they are checked again here, so that
        a message says X: to scikit-learn's users, y is the target.
        """
        if type(X) is np.ndarray or hasattr(X, "tocsr"):  # scikit-learn wants its own refusals
            values, container, unit = X, PLAIN, None
        else:
            (values, _, container), unit = measured("X", X)
            values = as_numbers("X", values)
        values = _validation.check_array(
            values, ensure_all_finite=False, estimator=self, input_name="X"
        )
        _validation.validate_data(
            self, X if container.axes else values, reset=reset, skip_check_array=True
        )
        container = container.keeping((0, 1), per_slice=True) if container.axes else PLAIN
        columns: dict[str, object] = {
            name: _by_row(name, data, len(values), container)
            for name, data in per_position.items()
            if data is not None
        }
        if self.per_position:
            kept, others = self._split_columns()
            if twice := others.keys() & columns.keys():
                raise TypeError(f"{min(twice)} is both a column of X and a keyword; give one")
            columns |= {name: values[:, some] for name, some in others.items()}
            values = values[:, kept]
            if container.axes:
                rows, (title, _, labels) = container.axes
                axes = rows, Axis(title, len(kept), None if labels is None else labels[kept])
                container = container.keeping((), per_slice=True).behind(axes)
        values = as_numbers("X", values)
        try:
            yield Measured(Opened(values, values.dtype, container), unit), columns
        except ValueError as error:
            raise self._fault_in(values, container, family.columns["y"].domain) or error from None

    def _fault_in(self, values: Array, container: Container, domain: Domain) -> ValueError | None:
        try:
            _validation.assert_all_finite(values, allow_nan=True, input_name="X")
            check_column("X", values, domain, container.locate)
        except ValueError as error:
            if domain.low >= 0 and (values < 0).any():  # scikit-learn's checks want these words
                return ValueError(f"Negative values in data passed to Denoiser: {error}")
            return error
        return None

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        if column := getattr(self.family, "columns", {}).get("y"):
            tags.input_tags.positive_only = column.domain.low >= 0
            tags.input_tags.categorical = column.domain.whole
        return tags


def _plain(estimates: object) -> Array:
    return np.require(np.asarray(estimates), requirements="W")


def _by_row(name: str, data: object, rows: int, container: Container) -> Measured:
    """Per-position data, stood along the rows if they are a vector that labels cannot place."""
    found, unit = given = measured(name, data)
    if found.values.ndim != 1:
        return given
    if container.axes and (labels := [axis.labels for axis in found.container.axes]):
        # Where X's rows have no labels, only text can be meant for its columns.
        placed = labels[0] is not None and (
            container.axes[0].labels is not None or labels[0].inferred_type == "string"
        )
        if placed or found.container.by_name:
            return given
    if len(found.values) not in (1, rows):
        raise ValueError(
            f"{name} has {len(found.values)} entries, and X has {rows} rows; give one "
            f"for each row, or for each column write [{name}]"
        )
    values = as_numbers(name, found.values)[:, None]
    return Measured(Opened(values, values.dtype, PLAIN), unit)


def _serves_any_rows(name: str, data: object) -> bool:
    """Whether per-position data are one number, or one for each column."""
    found = measured(name, data).opened
    return not found.container.axes and found.values.shape[:1] in ((), (1,))
