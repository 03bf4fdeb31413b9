"""Step 2 and step 3 for whole groups of slices, by a conjugate pair's kernel.

No nodes are kept. Each question is integrated anew, and checked at the rows that it is about. A
slice that fails its check, or a question that the kernel lacks, goes to the general integrator.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import CLEAN, Summary, pick
from cmix._decision.averaging import Members, Statistic
from cmix._decision.laws import Law
from cmix._inference.members import QUADRATURE_TOL, Weights, certain
from cmix._lazy import once
from cmix._mixture.conjugate import Columns, Conjugate, Question, Subject, Task, conjugate_of
from cmix._mixture.interface import Laws, Query
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.mixture import Mixture, mixtures, separate_mixtures
from cmix._plan import Plan, thresholds
from cmix._stored import Fields
from cmix._typing import Array, Named, Real
from cmix.families.base import Family

_GROUP_ROWS, _GROUP_SLICES = 2**20, 2**14
_LEAST_TOL = 1e-7
_EXTREME_LEVEL = 1e-7  # beyond it, the members that the kernel drops would matter
_NOTHING = np.zeros((1, 1))


class Slices(Mixture):
    """A group of slices, each with its own priors.

    Attributes:
        priors: (B, 3), as `Conjugate.priors`.
        found: (B, 3): each slice's likeliest two parameters, and ln of its evidence over
            that member's likelihood.
    """

    method = "mixture"
    which: Array | None = None
    _engine, _question = "compiled quadrature", Question.EVIDENCE

    def __init__(
        self,
        model: Conjugate,
        summary: Summary,
        tol: float | None,
        priors: Array,
        found: Array,
        errors: Array,
    ) -> None:
        self.model, self.summary, self.tol = model, summary, tol
        self.priors, self.found, self.errors = priors, found, errors
        self.plan = Plan(self._engine, thresholds())
        self._general: dict[int, Mixture] = {}

    @classmethod
    def weighed(
        cls, model: Conjugate, summary: Summary, tol: float | None, priors: Array
    ) -> "Slices":
        """Those whose `errors` exceed `accuracy` have not been fitted."""
        group = cls(model, summary, tol, priors, _NOTHING, _NOTHING)
        nothing = (_NOTHING,) * 4
        group.found, group.errors = group.solve(cls._question, Subject.CLEAN, nothing, 3)
        return group

    def stored(self) -> Fields:
        arrays = {"priors": self.priors, "found": self.found, "errors": self.errors}
        return {"method": self.method, **arrays}

    @staticmethod
    def restored(family: Family, summary: Summary, tol: float | None, fields: Fields) -> "Slices":
        model = conjugate_of(family)
        assert model is not None
        arrays = fields["priors"], fields["found"], fields["errors"]
        return _GROUPS[fields["method"]](model, summary, tol, *arrays)

    def take(self, some: Array | slice) -> "Slices":
        arrays = (array[some] for array in (self.priors, self.found, self.errors))
        return type(self)(self.model, self.summary.take(some), self.tol, *arrays)

    def single(self, sequence: int) -> "Slices":
        if self.summary.batch == 1:
            return self
        one = self.take(slice(sequence, sequence + 1))
        if sequence in self._general:
            one._general[0] = self._general[sequence]
        return one

    @once
    def _family(self) -> Family:
        """With its priors if there is one slice. Several share only the formulas."""
        return self._family_of(0) if self.summary.batch == 1 else self.model.family

    family: Family = property(lambda self: self._family)  # type: ignore[assignment]

    def _family_of(self, sequence: int) -> Family:
        family, laws = self.model.family, self.model.laws(*self.priors[sequence].tolist())
        return family._with({n: laws[n] for n in family.unknown}) if family.unknown else family

    @property
    def likeliest(self) -> dict[str, Array]:
        """Each slice's likeliest member, (B, 1)."""
        model = self.model
        both = {model.along_lines: self.found[:, :1], model.dispersion: self.found[:, 1:2]}
        return {name: both[name] for name in model.family.priors}

    @property
    def has_null(self) -> bool:
        return "sparsity" in self.model.family.priors

    @property
    def dropped_mass(self) -> Real:
        return 0.0

    @property
    def quadrature_error(self) -> Real:
        return self.errors

    def log_evidence_over(self, reference: Real) -> Array:
        at_best = total_log_likelihood(self.family, self.summary, self.likeliest) - reference
        return at_best[:, 0] + self.found[:, 2]

    # By the kernel.

    def solve(
        self, question: Question, subject: Subject, asked: Columns, length: int
    ) -> tuple[Array, Array]:
        """The answers, (B, length), and each slice's error."""
        model, batch = self.model, self.summary.batch
        out, errors = np.zeros((batch, length)), np.empty(batch)
        setting = model.fitted(self.summary), asked, self.priors, model.known, model.tables
        model.solve(Task(*setting, self.accuracy, question, subject, out, errors))
        return out, errors

    def answers(
        self,
        function: Callable[[Laws, Named], Array],
        rows: dict[str, Array],
        by_members: Callable[[Mixture, dict[str, Array]], Array],
    ) -> Array:
        """A function of each slice's laws at its rows, (B, R)."""
        laws = _Laws(self, max(column.shape[1] for column in rows.values()))
        try:
            results = function(laws, rows)  # type: ignore[arg-type]
        except NotImplementedError:
            results, laws.failed[:] = np.empty((self.summary.batch, laws.length)), True
        failed = np.flatnonzero(laws.failed).tolist()
        for b, mixture in zip(failed, self.general(failed), strict=True):
            results[b] = by_members(mixture, pick(rows, slice(b, b + 1)))[0]
        return results

    def of_parameter(
        self,
        name: str,
        question: Question,
        arguments: Array,
        by_members: Callable[[Mixture], Real],
    ) -> Array:
        """A question about a parameter, (B, arguments)."""
        family = self.model.family
        if name not in family.priors:
            known = Weights({}, np.ones((1, 1)), _NOTHING)
            answer = by_members(Mixture(self._family_of(0), self.summary, "mixture", None, known))
            return np.full((self.summary.batch, arguments.size), answer)
        laws = _Laws(self, arguments.size)
        subject = Subject.LOCATION if name == "mean" else Subject.DISPERSION
        try:
            if name == "sparsity":
                raise NotImplementedError
            results = laws.ask(question, subject, (*(_NOTHING,) * 3, arguments[None]))
        except NotImplementedError:
            results, laws.failed[:] = np.empty((self.summary.batch, laws.length)), True
        failed = np.flatnonzero(laws.failed).tolist()
        for b, mixture in zip(failed, self.general(failed), strict=True):
            results[b] = by_members(mixture)
        return results

    # By the general integrator.

    def general(self, sequences: Sequence[int]) -> list[Mixture]:
        """Some slices as weighted members."""
        if new := [b for b in sequences if b not in self._general]:
            summary = self.summary if self.summary.batch == 1 else self.summary.take(np.array(new))
            families = list(map(self._family_of, new))
            each = separate_mixtures(families, summary, self.method, self.tol, new)
            self._general.update(zip(new, each, strict=True))
        return [self._general[b] for b in sequences]

    @property
    def _only(self) -> Mixture:
        (mixture,) = self.general(range(self.summary.batch))
        return mixture

    @property
    def posterior(self) -> Weights:  # type: ignore[override]
        each = [mixture.posterior for mixture in self.general(range(self.summary.batch))]
        if len(each) == 1:
            return each[0]
        sizes = np.array([own.weights.size for own in each])[:, None]
        steps = np.arange(sizes.max())
        index = sizes.cumsum(axis=0) - sizes + np.minimum(steps, sizes - 1)

        def padded(arrays: Iterator[Array]) -> Array:
            return np.hstack(list(arrays))[0][index]

        return Weights(
            {name: padded(own.members[name] for own in each) for name in each[0].members},
            np.where(steps < sizes, padded(own.weights for own in each), 0),
            np.where(steps < sizes, padded(own.log_prior for own in each), -math.inf),
        )

    @property
    def likelihood(self) -> SummaryLikelihood:
        return self._only.likelihood

    def refine(self, query: Query) -> Members:
        return self._only.refine(query)

    def bin_coordinates(self, query: Query) -> BinCoordinates | None:
        return self._only.bin_coordinates(query)


class Maxima(Slices):
    """The plug-ins of a group of slices."""

    method = "plugin"
    _engine, _question = "compiled maximum likelihood", Question.MAXIMUM

    @property
    def posterior(self) -> Weights:  # type: ignore[override]
        return certain(self.likeliest, self.summary.batch)

    def refine(self, query: Query) -> Members:
        return Members.of(self.family, self.posterior)

    def general(self, sequences: Sequence[int]) -> list[Mixture]:
        each = map(self.single, sequences)
        return [Mixture(s.family, s.summary, self.method, self.tol, s.posterior) for s in each]

    def answers(
        self,
        function: Callable[[Laws, Named], Array],
        rows: dict[str, Array],
        by_members: Callable[[Mixture, dict[str, Array]], Array],
    ) -> Array:
        if self.summary.batch == 1:  # which may be asked about very many rows
            return by_members(self._only, rows)
        return function(Members.of(self.family, self.posterior), rows)

    def of_parameter(
        self,
        name: str,
        question: Question,
        arguments: Array,
        by_members: Callable[[Mixture], Real],
    ) -> Array:
        if (values := self.likeliest.get(name)) is None:
            return super().of_parameter(name, question, arguments, by_members)
        if question == Question.CDF:
            return 1.0 * (values <= arguments)
        return np.where(question == Question.STD, 0.0, values.repeat(arguments.size, axis=1))


_GROUPS: dict[str, type[Slices]] = {"mixture": Slices, "plugin": Maxima}


class _Laws(Law):
    """X's laws at some rows, as far as the kernel gives them. It notes the slices that it fails."""

    rows: Named

    def __init__(self, group: Slices, length: int) -> None:
        self.group, self.length = group, length
        self.failed = np.zeros(group.summary.batch, bool)

    def evaluate(self, statistic: Statistic, rows: Named) -> Array:
        if not self.group.model.serves(self.group.summary, rows):
            raise NotImplementedError
        self.rows = rows
        return statistic(self, rows[CLEAN]) if CLEAN in rows else statistic(self)

    def predictive(self, rows: Named) -> Array:
        raise NotImplementedError

    def ask(self, question: Question, subject: Subject, asked: Columns) -> Array:
        group, levels = self.group, asked[3]
        if not 0 < self.length <= group.model.most_asked(question):
            raise NotImplementedError
        if question == Question.QUANTILE and (abs(levels - 0.5) > 0.5 - _EXTREME_LEVEL).any():
            raise NotImplementedError
        results, errors = group.solve(question, subject, asked, self.length)
        self.failed |= ~(errors <= group.accuracy)
        return results

    def _of_clean(self, question: Question, argument: Real = 0.0) -> Array:
        arguments = np.atleast_2d(np.asarray(argument, float))
        return self.ask(question, Subject.CLEAN, self.group.model.columns(self.rows, arguments))

    def mean(self) -> Array:
        return self._of_clean(Question.MEAN)

    def std(self) -> Array:
        return self._of_clean(Question.STD)

    def cdf(self, x: Real) -> Array:
        return self._of_clean(Question.CDF, x)

    def sf(self, x: Real) -> Array:
        return self._of_clean(Question.SF, x)

    def quantile(self, q: Real) -> Array:
        return self._of_clean(Question.QUANTILE, q)

    def pmf(self, x: Real) -> Array:
        if self.group.has_null:
            return self._of_clean(Question.PMF, x)
        return 0 * self.std()  # which fails where X is exact

    def null_probability(self) -> Array:
        return self.pmf(self.group.model.location)

    def lfsr(self) -> Array:
        return self.lesser_side(self.group.model.location)


def weighed_groups(
    family: Family, summary: Summary, method: str, tol: float | None, start: int = 0
) -> Iterator[tuple[slice, Mixture]]:
    """Step 2 on consecutive groups of sequences: by a kernel where one serves, else `mixtures`."""
    if (model := _model(family, summary, method, tol)) is None:
        yield from mixtures(family, summary, method, tol, start)
        return
    step = min(_GROUP_ROWS // summary.counts.shape[1], _GROUP_SLICES)
    for first in range(0, summary.batch, step):
        part = summary
        if summary.batch > step:
            some = slice(first, first + step)
            part = Summary(pick(summary.rows, some), summary.counts[some])
        yield from _runs(
            _GROUPS[method].weighed(model, part, tol, model.priors(part)), start + first
        )


def anchored_on(anchor: Summary, family: Family, summary: Summary, tol: float) -> Mixture:
    """One sequence's mixture under the default priors of another."""
    if model := _model(family, summary, "mixture", tol):
        group = Slices.weighed(model, summary, tol, model.priors(anchor))
        if group.errors[0] <= tol:
            return group
    return Mixture(family.resolved(anchor), summary, "mixture", tol)


def _model(family: Family, summary: Summary, method: str, tol: float | None) -> Conjugate | None:
    model = conjugate_of(family) if (tol or QUADRATURE_TOL) >= _LEAST_TOL else None
    if model is None or not model.has_defaults or (method == "plugin" and not model.maximises):
        return None
    most = model.most_fitted(thresholds().compiled, summary.batch)
    return model if 0 < summary.counts.shape[1] <= most else None


def _runs(group: Slices, start: int) -> Iterator[tuple[slice, Mixture]]:
    """The runs of slices that the kernel fitted, and between them the others, one by one."""
    batch, failed = group.summary.batch, np.flatnonzero(~(group.errors <= group.accuracy))
    if not failed.size:
        yield slice(start, start + batch), group
        return
    families, places = [group.model.family] * failed.size, (start + failed).tolist()
    summary = group.summary.take(failed) if batch > 1 else group.summary
    others = separate_mixtures(families, summary, group.method, group.tol, places)
    for before, b in itertools.pairwise([-1, *failed.tolist(), batch]):
        if before + 1 < b:
            yield slice(start + before + 1, start + b), group.take(slice(before + 1, b))
        if b < batch:
            yield slice(start + b, start + b + 1), next(others)
