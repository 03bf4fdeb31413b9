"""A study's progress on disk. docs/stored-data.md describes the format."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cmix._studies.curve import Curve, first_difference
from cmix._studies.estimators import Reference
from cmix._studies.moments import Moments

FORMAT = "cmix study"
VERSION = 2
_ARRAYS = Moments._fields[1:]

Json: TypeAlias = dict[str, Any]


class Study(NamedTuple):
    """What a study is, apart from its code."""

    description: dict[str, str]
    lengths: list[int]
    runs: int
    block_runs: int
    seed: str


class Progress(NamedTuple):
    """The runs that are done. A file of version 1 has no `first_block` and no `reference`."""

    study: Study
    moments: Moments
    first_block: Moments | None = None
    reference: Reference | None = None

    @property
    def complete(self) -> bool:
        """Whether all runs are done, and the reference too if the file can hold one."""
        awaits_reference = self.first_block is not None and self.reference is None
        return self.moments.runs == self.study.runs and not awaits_reference

    def curve(self) -> Curve:
        study, lengths = self.study, np.array(self.study.lengths, np.int64)
        return Curve.sampled(
            lengths, self.moments, study.description, (study.seed,), lambda: self.reference
        )


def read_checkpoint(checkpoint: str | os.PathLike[str]) -> Curve:
    """The curve of the runs in a checkpoint, finished or not."""
    progress = load(path := checked_path(checkpoint))
    if not progress.moments.runs:
        raise ValueError(f"checkpoint {str(path)!r} holds no runs yet")
    return progress.curve()


def checked_path(checkpoint: object) -> Path:
    """Refuses what cannot name a file in a folder that exists."""
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f'checkpoint must be a path, such as "study.json", not {checkpoint!r}')
    path = Path(checkpoint)
    if path.is_dir():
        raise IsADirectoryError(f"checkpoint {str(path)!r} is a folder; name a file in it")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"checkpoint {str(path)!r} has no folder; create that first")
    return path


def save(path: Path, progress: Progress) -> None:
    """Replace the file in one step, so that a kill leaves the old state or the new."""
    study, moments, first_block, reference = progress
    record = {"format": FORMAT, "version": VERSION, "study": study._asdict(), **_encoded(moments)}
    record["first_block"] = first_block and _encoded(first_block)
    record["reference"] = reference and {**_encoded(reference.moments), "tol": reference.tol}
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "w", encoding="ascii") as file:
            json.dump({**record, "sha256": _checksum(record)}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path) -> Progress:
    """What a file holds, whichever study it is of."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise _refusal(path, "is damaged, or is no checkpoint of cmix")
    if record.get("version") not in range(1, VERSION + 1):
        raise ValueError(
            f"checkpoint {str(path)!r} has version {record.get('version')}, and this cmix reads "
            f"up to version {VERSION}; upgrade cmix"
        )
    if record.pop("sha256", None) != _checksum(record):
        raise _refusal(path, "is damaged: its checksum is wrong")
    first_block, reference = record.get("first_block"), record.get("reference")
    return Progress(
        Study(**record["study"]),
        _decoded(record),
        first_block and _decoded(first_block),
        reference and Reference(_decoded(reference), reference["tol"]),
    )


def check_same(path: Path, found: Study, wanted: Study, digests: bool) -> None:
    """Refuses a file of another study. Without `digests`, only the descriptions' labels count."""
    stored, now = dict(found.description), wanted.description
    if "priors" in now:  # which early files lack
        stored.setdefault("priors", now["priors"])
    if not digests:
        stored, now = ({k: v.partition(" #")[0] for k, v in d.items()} for d in (stored, now))
    difference = first_difference(stored, now) or first_difference(
        *({"lengths": s.lengths, "runs": s.runs, "seed": s.seed} for s in (found, wanted))
    )
    if difference:
        raise another_study(path, difference)


def another_study(path: Path, difference: str) -> ValueError:
    return ValueError(
        f"checkpoint {str(path)!r} belongs to another study: {difference}. Read its curve with "
        f"cmix.regret.read_checkpoint({str(path)!r}); for this study, give another path"
    )


def _refusal(path: Path, reason: str) -> ValueError:
    return ValueError(f"checkpoint {str(path)!r} {reason}; delete it or give another path")


def _encoded(moments: Moments) -> Json:
    arrays = {name: [value.hex() for value in getattr(moments, name).tolist()] for name in _ARRAYS}
    return {"done": moments.runs, **arrays}


def _decoded(record: Json) -> Moments:
    arrays = (np.array([float.fromhex(text) for text in record[name]]) for name in _ARRAYS)
    return Moments(record["done"], *arrays)


def _checksum(record: Json) -> str:
    text = json.dumps(record, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
