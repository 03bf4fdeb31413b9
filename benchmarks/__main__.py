"""Times the jobs beside their peers. Run it from the clone, on an idle machine."""

import argparse
import contextlib
import importlib
import io
import re
import sys
import textwrap
import traceback
from pathlib import Path

import numba

import cmix
from benchmarks import harness
from benchmarks.jobs import GROUPS

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def describe_setup() -> str:
    with contextlib.redirect_stdout(io.StringIO()) as config:
        cmix.show_config()
    facts = [" ".join(line.split()) for line in config.getvalue().splitlines()]
    facts.append(f"Numba: {numba.__version__}; Numba's threads: {numba.get_num_threads()}")
    return textwrap.fill("; ".join(facts) + ".", 100)


def write(marker: str, text: str) -> None:
    """Replaces what the page has between a pair of markers."""
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    before, _, after = re.split(f"{start}|{end}", PAGE.read_text("utf-8"))
    PAGE.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--seconds", type=float, default=0.6, help="time spent on each contender")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--match", default="", help="only jobs whose name holds this text")
    either.add_argument("--write", action="store_true", help="put the tables in docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group {', '.join(sorted(unknown))}: choose from {', '.join(GROUPS)}")

    setup = describe_setup()
    print(setup)
    if options.write:
        write("setup", setup)
    failed = []
    for group in options.groups or GROUPS:
        print(f"\n## {group}\n\n{harness.HEADER}")
        lines = [harness.HEADER]
        for job in importlib.import_module(f"benchmarks.jobs.{group}").jobs():
            if options.match not in job.name:
                continue
            try:
                lines.append(harness.row(job, options.seconds))
            except Exception:  # one wrong answer should not cost the rest of the run
                traceback.print_exc()
                failed.append(job.name)
                lines.append(f"| {job.name} | | | | | **failed** |")
            print(lines[-1], flush=True)
        if options.write:
            write(group, "\n".join(lines))
    if failed:
        sys.exit(f"These raised an error or gave another answer: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
