"""The four steps, wired together: summarise, weigh, decide, apply."""

from typing import TYPE_CHECKING, Any, overload

import numpy as np

from cmix._data.containers import is_chunked, opened
from cmix._data.layout import AxisLike
from cmix._data.positions import FREQUENCY, Positions
from cmix._data.times import DATES
from cmix._decision.losses import Loss, as_loss, check_level
from cmix._fit import shortcut
from cmix._fit.fitted import Fit, posterior_at
from cmix._fit.models import Model, family_for, with_shifts
from cmix._fit.posterior import Posterior
from cmix._fit.result_types import Readings
from cmix._fit.steps import check_call, estimate, read, weigh
from cmix._plan import Method
from cmix._typing import Array, Foreign
from cmix.families.base import Family

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@overload
def denoise(
    y: Readings,
    family: Model = None,
    loss: object = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    out: None = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Readings: ...


@overload
def denoise(
    y: "ArrayLike",
    family: Model = None,
    loss: object = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    out: Array | None = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Array: ...


@np.errstate(all="ignore")
def denoise(
    y: object,
    family: Model = None,
    loss: object = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    out: Array | None = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Foreign:
    """The best estimate of the clean value behind each reading.

    Args:
        y: The readings. NaN and masked entries are missing, and stay so.
        family: The laws that may have made them. With no unknowns, this is the oracle. Or a source
            alone, by default `sources.Flexible()`, whose shape is learnt; the noise is then normal
            if `se` is given, Poisson if `exposure` is, and binomial if `trials` is.
        loss: `"squared"`, `"absolute"`, `"zero_one"`, `TruncatedAbsolute`, `Pinball`, an array
            `loss[estimate, x]` or a callable `loss(estimate, x)`. The default is `"zero_one"`
            for `Finite`, and otherwise `"squared"`.
        method: `"mixture"` averages over the family; `"plugin"` uses its most likely member.
        axis: None treats all of y as one sequence. Otherwise each slice along it is fitted alone.
        out: An array for the estimates; it may be y. A refused call leaves it as it was.
        tol: The accuracy, as for `fit`.
        progress: Whether to show a bar that counts the slices. It needs tqdm.
        **per_position: The family's other data, such as `se`, which broadcast against y. Also
            `by`, labels whose positions are fitted alone; `frequency`, how many positions each
            stands for; and `offset`, `covariates` and `group`, which shift the source.

    Returns:
        The estimates, in y's shape and container.
    """
    family, per_position = family_for(family, per_position)
    family = with_shifts(family, y, per_position)
    check_call(family, method)
    rule = as_loss(loss, family)
    if tol is not None:
        tol = check_level("tol", tol)
    elif axis is None and out is None and not per_position and family.tabulates:
        if type(y) is np.ndarray:
            estimates = shortcut.denoised(y, family, rule, method)
        elif is_chunked(y) or hasattr(type(y), "tocsr"):
            estimates = None
        else:
            y = opened("y", y)
            estimates = shortcut.denoised_in_container(y, family, rule, method)
        if estimates is not None:
            return estimates
    return _denoised(read(y, per_position, family, axis), family, method, rule, out, tol, progress)


def _denoised(
    positions: Any,
    family: Family,
    method: str,
    loss: Loss,
    out: Array | None,
    tol: float | None,
    progress: bool = False,
) -> Foreign:
    if positions.lazy:
        if out is not None:
            positions.check_out(out, positions.dtype)
        if positions.whole_slices or (family.countable and not family.priors):  # chunks stand alone
            dtype = loss.dtype(family, positions.dtype)
            return positions.map(
                lambda block: _denoised(block, family, method, loss, None, tol), dtype
            )
    weighed = weigh(positions, positions.readings.summary(), family, method, tol, progress)
    return estimate(positions, weighed, family, loss, out)


@np.errstate(all="ignore")
def fit(
    y: object,
    family: Model = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Fit:
    """Weighs a family's members by the readings.

    Args:
        y: The readings. NaN and masked entries are left out.
        family: The laws that may have made them, a source alone, or nothing; see `denoise`.
        method: `"mixture"` or `"plugin"`.
        axis: None treats all of y as one sequence. Otherwise each slice along it is fitted alone.
        tol: For countable priors, the posterior mass that may be dropped (1e-12). With continuous
            ones, the error of means, in posterior standard deviations, and of cdfs (1e-4).
        progress: Whether to show a bar that counts the slices. It needs tqdm.
        **per_position: The family's other data, such as `se`, which broadcast against y. Also
            `by`, labels whose positions are fitted alone; `frequency`, how many positions each
            stands for; and `offset`, `covariates` and `group`, which shift the source.

    Raises:
        ConvergenceError: If `tol` cannot be reached within the limit on members.
    """
    return fit_with_positions(y, family, method, axis, tol, per_position, progress)[0]


@overload
def infer(
    y: Readings,
    family: Model = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Posterior[Readings]: ...


@overload
def infer(
    y: "ArrayLike",
    family: Model = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Posterior[Array]: ...


@np.errstate(all="ignore")
def infer(
    y: object,
    family: Model = None,
    *,
    method: Method = "mixture",
    axis: AxisLike = None,
    tol: float | None = None,
    progress: bool = False,
    **per_position: object,
) -> Posterior[Foreign]:
    """The law of the clean value behind each reading. It takes the arguments of `fit`.

    Returns:
        What `fit(y, …).posterior(y, …)` does. Its `table()` is a report, and its `fit` the fit.
    """
    return posterior_at(
        *fit_with_positions(y, family, method, axis, tol, per_position, progress, keep=True)
    )


def fit_with_positions(
    y: object,
    model: Model,
    method: str,
    axis: AxisLike,
    tol: float | None,
    per_position: dict[str, object],
    progress: bool = False,
    keep: bool = False,
) -> tuple[Fit, Positions]:
    """`fit`, and the checked readings, which `estimate` can use without another pass.

    With `keep`, those are a copy, which the user cannot change.
    """
    family, per_position = family_for(model, per_position)
    family = with_shifts(family, y, per_position)
    check_call(family, method)
    tol = None if tol is None else check_level("tol", tol)
    positions = read(y, per_position, family, axis, keep)
    summary = positions.readings.summary()
    summary = summary if keep else summary.detached()
    weighed = list(weigh(positions, summary, family, method, tol, progress))
    optional = {FREQUENCY, "by"} - family.columns.keys()
    required = tuple(
        n for n, data in per_position.items() if data is not None and n not in optional
    )
    required += (DATES,) * positions.dated
    batch_shape = positions.batch_shape
    labels = positions.slice_labels() if axis is not None or batch_shape else None
    fitted = Fit(
        family, method, tol, axis, batch_shape, required, summary, weighed, labels, positions.units
    )
    return fitted, positions
