"""Counts with one column of small whole numbers beside them, such as trials."""

from collections.abc import Mapping

import numpy as np

from cmix._core.gather import gather
from cmix._core.pairs import encode
from cmix._core.tally import tally
from cmix._data.checks import checked_columns
from cmix._data.readings import Readings, ResultCheck, Rule
from cmix._data.summaries import Summary, scattered
from cmix._plan import thresholds
from cmix._typing import Array, DType, Named
from cmix.domains import Column

_SAMPLE = 512
_MAX_CODES = 2**20


class PairedCounts(Readings):
    """One sequence of pairs, each coded as one count, so that they are tallied and looked up.

    The code after the last pair's marks a missing position.
    """

    def __init__(self, codes: Array, name: str, width: int, height: int, constants: Named) -> None:
        self.constants = constants
        self.codes, self.name, self.width, self.shape = codes, name, width, codes.shape
        self.spare = width * height
        histogram = tally(codes, 0, self.spare)
        self.seen = (histogram[0] > 0).nonzero()[0]
        self.tallied = Summary(self._rows(self.seen[None]), histogram.take(self.seen, axis=1))

    @classmethod
    def of(cls, columns: Mapping[str, Array], schema: Mapping[str, Column]) -> "Readings | None":
        """Unchecked columns of shape (1, n) as pairs, if they are valid and repeat often enough."""
        y = columns["y"]
        if len(columns) < 2 or len(y) != 1 or y.size < thresholds().paired:
            return None
        constants = {n: c.astype(float) for n, c in columns.items() if c.size == 1 and c == c}
        if len(columns) != 2 + len(constants):
            return None
        name = next(name for name in columns if name != "y" and name not in constants)
        other = columns[name]
        if not schema["y"].domain.whole or other.shape != y.shape:
            return None
        some, unused = scattered(y.size, _SAMPLE), np.empty((1, _SAMPLE), np.uint16)
        tops = encode(y[0][some][None], other[0][some][None], 0, 0, unused).tolist()
        # A sample misses the greatest counts, so the first try leaves room for them.
        width, height, codes = tops[0] * 3 // 2 + 4, tops[1] * 9 // 8 + 2, None
        while (tops[0] + 1) * (tops[1] + 1) <= min(y.size, _MAX_CODES):
            if codes is not None:
                if tops[0] < width and tops[1] < height:
                    pairs = cls(codes, name, width, height, constants)
                    return pairs if pairs._valid(schema, tops) else None
                width, height = tops[0] + 1, tops[1] + 1
            codes = np.empty(y.shape, np.uint16 if width * height < 2**16 else np.uint32)
            tops = encode(y, other, width, height, codes).tolist()
        return None

    def _valid(self, schema: Mapping[str, Column], tops: list[int]) -> bool:
        """Whether the checks pass. If not, those of the whole columns will say where."""
        domains = schema["y"].domain, schema[self.name].domain
        # A count beside a missing one is in no row.
        if not self.complete and any(
            domain.low > 0 or domain.high < top for domain, top in zip(domains, tops, strict=True)
        ):
            return False
        try:
            checked_columns(self.tallied.rows, schema, self.tallied.counts.shape)
        except ValueError:
            return False
        return self.seen.size > 0

    def _rows(self, codes: Array) -> dict[str, Array]:
        values = codes.astype(float)
        other = np.floor(values / self.width)
        return {"y": values - self.width * other, self.name: other, **self.constants}

    @property
    def complete(self) -> bool:
        return bool(self.tallied.size.item() == self.shape[1])

    def part(self, slices: slice) -> Readings:
        return self

    def by_position(self) -> Readings:
        if self.complete:
            return Readings(self._rows(self.codes), self.shape, None)
        missing = self.codes == self.spare
        rows = self._rows(np.where(missing, self.seen[0], self.codes))
        return Readings(rows, self.shape, missing)

    def summary(self) -> Summary:
        return self.tallied

    def apply(self, rule: Rule, dtype: DType, check: ResultCheck) -> Array:
        results = rule.on_shared(self.tallied.rows)

        def look_up(results: Array, out: Array) -> Array:
            table = np.empty((1, self.spare + 1), out.dtype)
            table[0][self.seen] = results[0]
            table[0, -1] = np.nan if out.dtype.kind == "f" else 0
            gather(self.codes, 0, table, None, out)
            return out

        out = check(results, lambda: look_up(np.isnan(results), np.empty(self.shape, bool)))
        return look_up(results, np.empty(self.shape, dtype) if out is None else out)
