"""The two statistics of a posterior that tie a sequence's chunks together."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from cmix._data.containers import PLAIN
from cmix._data.layout import sample_shape
from cmix._data.positions import Positions
from cmix._decision.losses import check_level
from cmix._fit.chunked.blocks import SliceRules
from cmix._fit.chunked.positions import ChunkedPositions
from cmix._fit.engines import singles
from cmix._fit.error_rates import bounded, null_rules
from cmix._fit.posterior import (
    Posterior,
    Sampler,
    Seed,
    Size,
    draw_sequences,
    last_discovery,
    sampler_of,
)
from cmix._fit.result_types import Result_co
from cmix._mixture.rule import Rule
from cmix._typing import Array
from cmix.domains import REALS, Column

_Plan = tuple[list[tuple[slice, Rule]], dict[int, Sampler]]  # for the slices of one chunk
_ANY_NUMBERS: Any = SimpleNamespace(columns={"y": Column(REALS)}, replicates=None)


class ChunkedPosterior(Posterior[Result_co]):
    """The law of the clean value at each position of a Dask array. Results are lazy."""

    _positions: ChunkedPositions

    @np.errstate(all="ignore")
    def discoveries(self, fdr: float = 0.05) -> Result_co:
        """See `Posterior.discoveries`. Finding the threshold takes one pass over the chunks."""
        fdr, positions = check_level("fdr", fdr), self._positions
        rules = null_rules(self._mixtures, fdr)
        null = positions.contained(PLAIN).apply(rules, np.dtype(float))
        nulls = ChunkedPositions(null, positions.frequencies(), _ANY_NUMBERS, positions.axis)
        summary = nulls.readings.summary()
        values = np.where(summary.counts > 0, summary.rows["y"], np.nan)
        order = values.argsort(axis=1)
        ranked, counts = (np.take_along_axis(a, order, axis=1) for a in (values, summary.counts))
        masses = bounded(self._family, ranked) * counts
        threshold = last_discovery(ranked, masses, counts.cumsum(axis=1), fdr)
        batch_axes = positions.layout.batch_axes
        shape = [size if dim in batch_axes else 1 for dim, size in enumerate(null.shape)]
        return positions.container.wrap(null <= threshold.reshape(shape), np.dtype(bool))

    def sample(self, size: Size = (), rng: Seed = None) -> Result_co:
        """See `Posterior.sample`. The draws depend on the chunks as well as on `rng`."""
        front, positions = sample_shape(size), self._positions
        dtype = self._family.clean_dtype(positions.dtype)
        seed = int(np.random.default_rng(rng).integers(2**63))
        means = SliceRules(self._rules(lambda law: law.mean()))
        samplers = list(map(sampler_of, singles(self._mixtures)))

        def plan(places: Array) -> _Plan:
            return means(places), {int(b): samplers[b] for b in places}

        def draw(block: Positions, planned: _Plan, block_id: tuple[int, ...]) -> Array:
            rules, own = planned
            block.apply(rules, np.dtype(float))  # refuses readings that no member allows
            # All chunks of a sequence choose its members from the same stream.
            paired = [(each, np.random.default_rng([seed, 0, b])) for b, each in own.items()]
            noise = np.random.default_rng([seed, 1, *block_id])
            return draw_sequences(block, paired, front, dtype, noise)

        return positions.map(draw, dtype, plan, front)
