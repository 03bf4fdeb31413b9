"""Lists the calls that are slower than at another commit. Run it from the clone.

The cmix that Python imports here is compared with the base. Each runs in a process of its own, on
the same data, and they take turns. The exit status is 1 if a call is slower or fails.
"""

import argparse
import contextlib
import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import milliseconds

ROOT = Path(__file__).parents[2]
LIMIT, CORE_LIMIT = 1.3, 1.15
MOST_TURNS = 6


def build(commit: str, folder: Path) -> Path:
    """Installs the commit's cmix under `folder`, and returns the path to import it from."""
    archive, built = folder / "source.tar", folder / "built"
    subprocess.run(
        ["git", "archive", "--prefix=cmix/", "-o", archive, commit], cwd=ROOT, check=True
    )
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*install, built, archive], check=True)
    return built


@contextlib.contextmanager
def worker(arguments: list[str], **environment: str) -> Iterator[subprocess.Popen]:
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.guard.worker", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=ROOT,
        env=os.environ | environment,
        text=True,
    ) as process:
        yield process


def ask(process: subprocess.Popen, request: str | float):
    print(json.dumps(request), file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        sys.exit(f"a worker ended with status {process.wait()}")
    return json.loads(answer)


def race(base, here, seconds: float, turns: int, limit: float) -> tuple[float, float]:
    """Each side's least time. A call that seems slower gets more turns, to rule out noise."""
    before = now = math.inf
    for turn in range(MOST_TURNS):
        if turn >= turns and now <= limit * before:
            break
        before, now = min(before, ask(base, seconds)), min(now, ask(here, seconds))
    return before, now


def compare(base, here, options: argparse.Namespace) -> bool:
    """Prints the table, and says whether all is well."""
    limit, seconds, turns = (CORE_LIMIT, 0.1, 3) if options.core else (LIMIT, 0.02, 1)
    ratios, failed = [], 0
    print("| call | base, ms | now, ms | now / base | |\n|---|--:|--:|--:|---|")
    while name := ask(here, "next"):
        ask(base, "next")
        if options.match not in name:
            continue
        if error := ask(here, "try"):
            failed += 1
            print(f"| {name} | | | | **failed**: {error} |", flush=True)
        elif error := ask(base, "try"):
            print(f"| {name} | | | | the base cannot run it: {error} |", flush=True)
        else:
            before, now = race(base, here, seconds, turns, limit)
            ratios.append(now / before)
            note = "**slower**" if ratios[-1] > limit else ""
            if note or options.all or options.core:
                times = f"{milliseconds(before)} | {milliseconds(now)} | {ratios[-1]:.2f}"
                print(f"| {name} | {times} | {note} |", flush=True)
    slower = sum(ratio > limit for ratio in ratios)
    print(f"\n{len(ratios)} calls compared: {slower} over {limit}× slower; {failed} more failed.")
    return bool(ratios) and not slower and not failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.guard", description=__doc__)
    parser.add_argument("base", help="a commit, or a folder that holds a built cmix package")
    parser.add_argument(
        "--core", action="store_true", help=f"every ratio of the core jobs, held to {CORE_LIMIT}×"
    )
    parser.add_argument("--all", action="store_true", help="print every ratio")
    parser.add_argument("--match", default="", help="only calls whose name holds this text")
    parser.add_argument(
        "--cpu", action="store_true", help="CPU time on one thread, for a busy machine"
    )
    options = parser.parse_args()
    arguments = ["core" if options.core else "broad", "cpu" if options.cpu else "wall"]
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} if options.cpu else {}

    with contextlib.ExitStack() as stack:
        folder = Path(options.base).resolve()
        if not (folder / "cmix" / "__init__.py").exists():
            folder = build(options.base, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        base = stack.enter_context(worker(arguments, PYTHONPATH=str(folder), **threads))
        here = stack.enter_context(worker(arguments, **threads))
        print(f"base: {ask(base, 'where')}\nnow:  {ask(here, 'where')}\n")
        sys.exit(0 if compare(base, here, options) else 1)


if __name__ == "__main__":
    main()
