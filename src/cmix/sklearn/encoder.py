"""A transformer that replaces each category by its shrunken mean target."""

from typing import TYPE_CHECKING, Literal, Self, get_args

import numpy as np

from cmix._data.categories import factorised, is_missing, listed, places_in
from cmix._data.labels import column_names, form_of, label_columns, matched
from cmix._fit.calls import denoise
from cmix._fit.misfit import unchecked
from cmix._optional import require
from cmix._typing import Array, Foreign, Labels
from cmix.families.beta_binomial import BetaBinomial
from cmix.families.gamma_poisson import GammaPoisson
from cmix.families.normal_means import NormalMeans

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from sklearn.utils import Tags

_base = require("sklearn.base", "sklearn")
_selection = require("sklearn.model_selection", "sklearn")
_validation = require("sklearn.utils.validation", "sklearn")

TargetType = Literal["auto", "binary", "multiclass", "count", "continuous"]

_POISSON_LIKE = 1.25  # the factor by which the variance within categories may miss the mean


class ShrinkageEncoder(_base.TransformerMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """Replaces each category by the posterior mean of the target in it, as `TargetEncoder` does.

    Each column learns how much its categories really differ, so there is no smoothing to tune.
    `fit_transform` encodes each row from the other folds, and so differs from `fit` and then
    `transform`. A missing value is a category, and an unseen one gets the mean target.

    Args:
        categories: `"auto"`, or each column's categories.
        target_type: With `"auto"`, two values are `"binary"`, other text or categories are
            `"multiclass"`, whole numbers from 0 are a `"count"`, and the rest are `"continuous"`.
            Classes that are plain numbers need `"multiclass"`, which gives a column for each.
        cv: The number of folds, or a splitter whose test sets part the rows.
        shuffle: Whether rows are shuffled before they are cut into folds.
        random_state: The seed of that shuffle.

    Attributes:
        categories_: Each column's categories.
        encodings_: For each output column, the value of each category.
        target_type_: The type that was used.
        target_mean_: The mean target; one for each class if `"multiclass"`.
        classes_: The classes, or None.
    """

    def __init__(
        self,
        categories: "Literal['auto'] | list[ArrayLike]" = "auto",
        target_type: TargetType = "auto",
        cv: object = 5,
        shuffle: bool = True,
        random_state: "int | np.random.RandomState | None" = None,
    ) -> None:
        self.categories, self.target_type = categories, target_type
        self.cv, self.shuffle, self.random_state = cv, shuffle, random_state

    def fit(self, X: "ArrayLike", y: "ArrayLike") -> Self:
        """Learns each category's value from all the rows."""
        self._fit(X, y)
        return self

    def transform(self, X: "ArrayLike") -> Array:
        """The values of the rows' categories."""
        _validation.check_is_fitted(self)
        means = np.atleast_1d(self.target_mean_)
        columns = _columns(X)
        _validation.validate_data(self, X, reset=False, skip_check_array=True)
        codes = self._coded(columns).repeat(means.size, axis=0)
        tables = map(np.append, self.encodings_, np.tile(means, self.n_features_in_))
        return np.column_stack([table[own] for table, own in zip(tables, codes, strict=True)])

    def fit_transform(self, X: "ArrayLike", y: "ArrayLike") -> Array:
        """Fits, and encodes each row by the folds that it is not in, so that no target leaks."""
        codes, targets = self._fit(X, y)
        folds = self._folds(targets)
        rest = np.arange(folds.max() + 1)[:, None] != np.arange(folds.max() + 1)
        columns = []
        for own, categories in zip(codes, self.categories_, strict=True):
            for target in targets:
                sums = _sums(own, categories.size, target, folds)
                tables = np.array(
                    [self._table(sums[:, others].sum(axis=1), target) for others in rest]
                )
                columns.append(tables[folds, own])
        return np.column_stack(columns)

    def get_feature_names_out(self, input_features: "ArrayLike | None" = None) -> Array:
        """The columns' names; with `"multiclass"`, each followed by each class."""
        _validation.check_is_fitted(self)
        names = _base.OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if self.classes_ is None or self.target_type_ == "binary":
            return names
        return np.array([f"{name}_{label}" for name in names for label in self.classes_], object)

    def _fit(self, X: "ArrayLike", y: "ArrayLike") -> tuple[Array, Array]:
        """Returns each column's codes, −1 for none, and the targets whose means are encoded."""
        _validation.validate_data(self, X, y, skip_check_array=True)
        _validation.check_consistent_length(X, y)
        columns = _columns(X)
        self.categories_ = self._categories(columns)
        codes, targets = self._coded(columns), self._targets(y)
        means = targets.mean(axis=1)
        self.target_mean_ = means if self.target_type_ == "multiclass" else means[0]
        self.encodings_ = [
            self._table(_sums(own, categories.size, target, 0)[:, 0], target)[:-1]
            for own, categories in zip(codes, self.categories_, strict=True)
            for target in targets
        ]
        return codes, targets

    def _categories(self, columns: list[tuple[Labels, Array]]) -> list[Array]:
        """Each column's, with NaN last if one is missing."""
        if isinstance(self.categories, str) and self.categories == "auto":
            return [_with_gap(labels, bool((codes < 0).any())) for labels, codes in columns]
        if isinstance(self.categories, str) or len(self.categories) != len(columns):
            raise ValueError(
                f'categories must be "auto" or {len(columns)} lists, one for each column'
            )
        found = []
        for given in self.categories:
            labels, codes = factorised(given, name="categories")
            if len(labels) != (codes >= 0).sum():
                raise ValueError("categories has a category twice; give each once")
            found.append(_with_gap(labels[codes[codes >= 0]], bool((codes < 0).any())))
        return found

    def _coded(self, columns: list[tuple[Labels, Array]]) -> Array:
        found: list[Array] = []
        for (labels, codes), categories in zip(columns, self.categories_, strict=True):
            gap = categories.size - 1 if categories.size and is_missing(categories[-1]) else -1
            known = categories[:gap] if gap >= 0 else categories
            matched(f"column {len(found)} of X", form_of((), [labels]), form_of((), [known]))
            found.append(np.append(places_in(categories, labels), gap)[codes])
        return np.array(found)

    def _targets(self, y: "ArrayLike") -> Array:
        kind = self.target_type
        if kind not in get_args(TargetType):
            raise ValueError(f"target_type={kind!r} is unknown; use one of {get_args(TargetType)}")
        declared = getattr(getattr(y, "dtype", None), "categories", None) is not None
        values = _validation.column_or_1d(y, warn=True)
        if values.dtype.kind == "O":
            values = np.array(values.tolist())
        _validation.assert_all_finite(values, input_name="y")
        text = values.dtype.kind not in "biuf"
        ends = values[[values.argmin(), values.argmax()]]
        two = bool(((values == ends[0]) | (values == ends[1])).all())
        counts = not text and ends[0] >= 0 and not (values % 1).any()
        if kind == "auto":
            labels = text or declared
            if two and (labels or not (ends % 1).any()) and ends[0] != ends[1]:
                kind = "binary"
            else:
                kind = "multiclass" if labels else "count" if counts else "continuous"
        if not {"binary": two, "count": counts, "continuous": not text}.get(kind, True):
            raise ValueError(f'y is no target of the type {kind!r}; use target_type="auto"')
        self.target_type_, self.classes_ = kind, None
        if kind in ("count", "continuous"):
            return values.astype(float)[None]
        self.classes_ = np.unique(ends if kind == "binary" else values)
        return 1.0 * (values == self.classes_[-1 if kind == "binary" else 0 :, None])

    def _folds(self, targets: Array) -> Array:
        """The fold of each row."""
        size, splitter = targets.shape[1], self.cv
        labels = np.arange(1, len(targets) + 1) @ targets
        if isinstance(splitter, int | np.integer):
            kind = _selection.KFold if self.classes_ is None else _selection.StratifiedKFold
            seed = self.random_state if self.shuffle else None
            splitter = kind(splitter, shuffle=self.shuffle, random_state=seed)
        cv = _selection.check_cv(splitter)
        if type(cv) is _selection.KFold and cv.n_splits <= size:
            # Its own folds, without the training sets that `split` would list too.
            rng = _validation.check_random_state(cv.random_state)
            order = rng.permutation(size) if cv.shuffle else np.arange(size)
            tests = np.array_split(order, cv.n_splits)
        else:
            tests = [test for _, test in cv.split(labels, labels)]
        if len(tests) < 2 or not (np.bincount(np.concatenate(tests), minlength=size) == 1).all():
            raise ValueError(
                "cv must put each row in exactly one of several test sets, as KFold does"
            )
        folds = np.empty(size, np.intp)
        for fold, test in enumerate(tests):
            folds[test] = fold
        return folds

    @unchecked()
    def _table(self, sums: Array, target: Array) -> Array:
        """From `_sums` over some rows: each category's value, and last that of an unseen one."""
        sizes, deviations, squares = sums
        mean, seen = target[0] + deviations.sum() / sizes.sum(), sizes > 0
        table, seen[-1] = np.full(sizes.size, mean), False
        variance = squares.sum() / sizes.sum() - (mean - target[0]) ** 2
        if sizes[seen].max(initial=0) < 2 or not variance > 0:  # then nothing shows a difference
            return table
        sizes, deviations, squares = sums[:, seen]
        totals = deviations + target[0] * sizes
        # One more degree of freedom at the overall variance keeps few repeats from ruling.
        scatters = np.maximum(squares - deviations**2 / sizes, 0)
        within = (scatters.sum() + variance) / (sizes.sum() - sizes.size + 1)
        if self.classes_ is not None:
            table[seen] = denoise(totals, BetaBinomial(), trials=sizes)
        elif self.target_type_ == "count" and _like_poisson(sizes, totals, scatters):
            table[seen] = denoise(totals, GammaPoisson(), exposure=sizes)
        else:
            table[seen] = denoise(totals / sizes, NormalMeans(noise=1), se=np.sqrt(within / sizes))
        return table

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        # `categorical` would make scikit-learn's checks demand that cross-fitting change nothing.
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags


def _columns(X: Foreign) -> list[tuple[Labels, Array]]:
    """Each column's labels and codes. A table's keep their own types, which one array would not."""
    if column_names(X) and hasattr(X, "columns") and len(X):
        columns = label_columns("X", X, 1)[1]
    else:
        dtype = object if isinstance(X, list | tuple) else None
        columns = _validation.check_array(X, dtype=dtype, ensure_all_finite=False).T
    return [factorised(column, True, "X") for column in columns]


def _with_gap(labels: Labels, gap: bool) -> Array:
    """The labels as an array that holds them exactly, followed by NaN if there is a `gap`."""
    if isinstance(labels.dtype, np.dtype) and (not gap or labels.dtype.kind == "f"):
        values = np.asarray(labels)
        return np.append(values, values.dtype.type("nan")) if gap else values
    return np.fromiter([*listed(labels), *[np.nan] * gap], object)


def _like_poisson(sizes: Array, totals: Array, scatters: Array) -> bool:
    """Whether Pearson's statistic within the categories is about what Poisson counts give."""
    some = totals > 0
    spare = (sizes[some] - 1).sum()
    pearson = (scatters * sizes / np.maximum(totals, 1)).sum()
    return bool(spare and 1 / _POISSON_LIKE <= pearson / spare <= _POISSON_LIKE)


def _sums(codes: Array, categories: int, target: Array, folds: Array | int) -> Array:
    """By fold and category: the rows, and the sums of their targets and of their squares.

    Targets count from the first, so that squares do not cancel. Rows of no category come last.
    """
    width, deviations = categories + 1, target - target[0]
    cells, size = (
        folds * width + np.where(codes < 0, categories, codes),
        (np.max(folds) + 1) * width,
    )
    sums = [np.bincount(cells, weights, size) for weights in (None, deviations, deviations**2)]
    return np.reshape(sums, (3, -1, width))
