"""Many short sequences of small counts: there are fewer totals than sequences, so tabulate."""

from collections.abc import Sequence

import numpy as np

from cmix._core.table_lengths import look_up
from cmix._core.tally import survey
from cmix._typing import Array
from cmix.codes.code import Code
from cmix.codes.count_models import CountModel
from cmix.codes.first_outcome import first_length
from cmix.codes.model import Model

_MAX_LENGTH = 1024  # of a sequence, in the kernel
_MAX_SPAN = 1024  # beyond it the entries grow, and their sum loses digits
_SAMPLE = 256  # sequences that are read to guess the largest count


def tabulated_lengths(
    outcomes: Array, pairs: Sequence[tuple[Model, Code]], given: int
) -> tuple[Array, Array] | None:
    """The (B, M) lengths and each row's shortest, which is −1 in rows that the tables lack.

    None if tables would not pay.
    """
    slices, size = outcomes.shape
    if given > 1 or not (1 < size <= _MAX_LENGTH and slices >= 16 * size + _SAMPLE):
        return None
    if not all(isinstance(model, CountModel) and code.is_cheap(model) for model, code in pairs):
        return None
    span = 2 << max(15, survey(outcomes[:: slices // _SAMPLE])[1]).bit_length()
    if span > _MAX_SPAN or 4 * span * size > slices:
        return None
    by_count = np.zeros((len(pairs) + len(pairs) % 2, span))
    by_first = np.zeros((span, len(pairs)))
    by_total = np.zeros(((span - 1) * size + 1, len(pairs)))
    for column, (model, code) in enumerate(pairs):
        assert isinstance(model, CountModel)
        _fill(model, code, size, given, by_count[column], by_first[:, column], by_total[:, column])
    lengths, best = np.empty((slices, len(pairs))), np.empty(slices, np.int16)
    look_up(outcomes, by_count, by_first, by_total, lengths, best)
    return lengths, best


def _fill(
    model: CountModel,
    code: Code,
    size: int,
    given: int,
    by_count: Array,
    by_first: Array,
    by_total: Array,
) -> None:
    """A length is that under one fixed member, plus a function of the total."""
    top = int(min(len(by_count) - 1, model.outcomes.high))
    counts, totals = np.arange(top + 1.0), np.arange(top * size + 1.0)
    mean = max(top / 8, 0.5)
    by_count[: top + 1] = model.lengths_at(counts[:, None], mean)
    by_count[top + 1 :] = np.inf
    by_total[: totals.size] = code.excess(model, size, totals) - model.excess(size, totals, mean)
    if given or code.needs_first(model):
        first = code.head_excess(model, 1, counts) - model.excess(1, counts, mean)
        by_first[: top + 1] = -(by_count[: top + 1] + first)
        by_first[: top + 1] += 0 if given else first_length(model, counts)
