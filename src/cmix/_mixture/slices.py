"""Step 2 and step 3 for whole groups of slices, by a conjugate pair's kernel.

No nodes are kept. Each question is integrated anew, and checked at the rows that it is about. A
slice that fails its check, or a question that the kernel lacks, goes to the general integrator.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from cmix._binning.coordinates import BinCoordinates
from cmix._data.summaries import Summary, pick
from cmix._decision.averaging import Members
from cmix._inference.members import QUADRATURE_TOL, Weights, certain
from cmix._lazy import once
from cmix._mixture import sparsity
from cmix._mixture.conjugate import (
    Columns,
    Conjugate,
    Exported,
    Question,
    Subject,
    Task,
    conjugate_of,
)
from cmix._mixture.interface import Laws, Query
from cmix._mixture.likelihood import SummaryLikelihood, total_log_likelihood
from cmix._mixture.mixture import Mixture, mixtures, separate_mixtures
from cmix._mixture.refinement.test_functions import ranked_rows, row_count
from cmix._mixture.slice_laws import SliceLaws
from cmix._plan import Plan, thresholds
from cmix._stored import Fields
from cmix._typing import Array, Named, Real
from cmix.families.base import Family

_GROUP_ROWS, _GROUP_SLICES = 2**20, 2**14
_LEAST_TOL = 1e-7
_EXPORTED, _MOST_MEMBERS = 32, 2**13  # slices at a time, and the members of each
_MEDIAN = np.array([0.5])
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
        return self.model.named(self.found[:, :1], self.found[:, 1:2])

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

    def exported(self, rows: Named, levels: Array, tol: float) -> Iterator[Exported | None]:
        """Each slice's members, which give the quantiles at these rows to `tol`; or None."""
        model, length = self.model, row_count(rows)
        rows = {n: np.tile(c, levels.size) if c.shape[1] > 1 else c for n, c in rows.items()}
        room = np.empty((min(self.summary.batch, _EXPORTED), _MOST_MEMBERS, 4))
        for start in range(0, self.summary.batch, _EXPORTED):
            some = slice(start, start + _EXPORTED)
            fitted = Summary(pick(self.summary.rows, some), self.summary.counts[some])
            asked = model.columns(pick(rows, some), levels.repeat(length)[None])
            out, errors = np.empty((fitted.batch, length * levels.size)), np.empty(fitted.batch)
            setting = model.fitted(fitted), asked, self.priors[some], model.known, model.tables
            model.solve(Task(*setting, tol, Question.QUANTILE, Subject.CLEAN, out, errors, room))
            for members, error in zip(room, errors.tolist(), strict=False):
                size = (members[:, 0] == 0).argmax()
                yield Exported(*members[:size].T.copy()) if error <= tol else None

    @once
    def each(self) -> list[Mixture]:
        """The slices as weighted members, for what needs those, such as draws."""
        found: dict[int, Mixture] = {}
        rows, evidences = ranked_rows(self.model.family, self.summary), self.log_evidence
        rows = {name: column.T for name, column in rows.items()}
        for b, lines in enumerate(self.exported(rows, _MEDIAN, self.accuracy)):
            if lines is not None:
                family, one = self._family_of(b), self.summary.take(slice(b, b + 1))
                members = self.model.members(lines)
                logs = total_log_likelihood(family, one, members.values) - evidences[b]
                posterior = dict(members.values), members.weights, np.log(members.weights) - logs
                weights = Weights(*posterior, 0.0, self.errors[b])
                found[b] = Mixture(family, one, self.method, self.tol, weights)
        rest = [b for b in range(self.summary.batch) if b not in found]
        found.update(zip(rest, self.general(rest), strict=True))
        return [found[b] for b in range(self.summary.batch)]

    def answers(
        self,
        function: Callable[[Laws, Named], Array],
        rows: dict[str, Array],
        by_members: Callable[[Mixture, dict[str, Array]], Array],
    ) -> Array:
        """A function of each slice's laws at its rows, (B, R)."""
        laws = SliceLaws(self, row_count(rows))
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
        laws = SliceLaws(self, arguments.size)
        subject = Subject.LOCATION if name == "mean" else Subject.DISPERSION
        try:
            if name == "sparsity":
                results = self._of_sparsity(laws, question, arguments)
            else:
                results = laws.ask(question, subject, (*(_NOTHING,) * 3, arguments[None]))
        except NotImplementedError:
            results, laws.failed[:] = np.empty((self.summary.batch, laws.length)), True
        failed = np.flatnonzero(laws.failed).tolist()
        for b, mixture in zip(failed, self.general(failed), strict=True):
            results[b] = by_members(mixture)
        return results

    def _of_sparsity(self, laws: SliceLaws, question: Question, arguments: Array) -> Array:
        nodes = sparsity.nodes_for_law(self.summary.counts.shape[1])
        masses, errors = self.solve(Question.PMF, Subject.LOCATION, (_NOTHING,) * 4, nodes)
        laws.failed |= ~(errors <= self.accuracy)
        law = sparsity.Posteriors(masses)
        if question <= Question.STD:
            return law.mean() if question == Question.MEAN else law.std()
        return law.cdf(arguments) if question == Question.CDF else law.ppf(arguments)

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
        each = [mixture.posterior for mixture in self.each]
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

    @once
    def each(self) -> list[Mixture]:
        return self.general(range(self.summary.batch))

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
