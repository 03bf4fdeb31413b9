"""A study's progress on disk. docs/regret.md describes the format."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from cmix._studies.curve import first_difference
from cmix._studies.moments import Moments

FORMAT = "cmix study"
VERSION = 1
_ARRAYS = Moments._fields[1:]


def _checksum(record: dict[str, Any]) -> str:
    text = json.dumps(record, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def checked_path(checkpoint: Any) -> Path:
    """Refuses what cannot name a file in a folder that exists."""
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f'checkpoint must be a path, such as "study.json", not {checkpoint!r}')
    path = Path(checkpoint)
    if path.is_dir():
        raise IsADirectoryError(f"checkpoint {str(path)!r} is a folder; name a file in it")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"checkpoint {str(path)!r} has no folder; create that first")
    return path


def save(path: Path, study: dict[str, Any], moments: Moments) -> None:
    """Replace the file in one step, so that a kill leaves the old state or the new."""
    state = {name: [value.hex() for value in getattr(moments, name).tolist()] for name in _ARRAYS}
    record = {"format": FORMAT, "version": VERSION, "study": study, "done": moments.runs, **state}
    draft = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "w", encoding="ascii") as file:
            json.dump({**record, "sha256": _checksum(record)}, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: Path, study: dict[str, Any]) -> tuple[str, Moments]:
    """The seed and the finished runs. A study whose seed is None accepts the file's."""

    def refusal(reason: str) -> ValueError:
        return ValueError(f"checkpoint {str(path)!r} {reason}; delete it or give another path")

    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.get("format") != FORMAT:
        raise refusal("is damaged, or is no checkpoint of cmix")
    if record.get("version") != VERSION:
        raise refusal(f"has version {record.get('version')}, and this cmix reads version {VERSION}")
    if record.pop("sha256", None) != _checksum(record):
        raise refusal("is damaged: its checksum is wrong")
    found = record["study"]
    if "priors" in study["description"]:  # which 0.1.0 did not record
        found["description"].setdefault("priors", study["description"]["priors"])
    wanted = {**study, "seed": study["seed"] or found["seed"]}
    difference = first_difference(found["description"], wanted["description"])
    if difference := difference or first_difference(found, wanted):
        raise refusal(f"belongs to another study: {difference}")
    arrays = (np.array([float.fromhex(text) for text in record[name]]) for name in _ARRAYS)
    return found["seed"], Moments(record["done"], *arrays)
