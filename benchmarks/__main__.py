"""Times the jobs beside their peers. Run it from the clone, on an idle machine."""

import argparse
import contextlib
import importlib
import io
import re
import sys
import textwrap
import traceback
import warnings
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
    parser.add_argument("--match", default="", help="only jobs whose name holds this text")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/benchmarks.md")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no group {', '.join(sorted(unknown))}: choose from {', '.join(GROUPS)}")
    if options.write and (options.groups or options.match):
        parser.error("--write takes its figures from one run of all the jobs")

    warnings.simplefilter("ignore", cmix.MisfitWarning)  # some jobs have outliers on purpose
    print(setup := describe_setup())
    failed, page = [], [harness.HEADER]
    for group in options.groups or GROUPS:
        print(f"\n## {GROUPS[group]}\n\n{harness.HEADER}")
        rows = []
        for job in importlib.import_module(f"benchmarks.jobs.{group}").jobs():
            if options.match not in job.name:
                continue
            try:
                rows.append(harness.row(job, options.seconds))
            except Exception:  # one wrong answer should not cost the rest of the run
                traceback.print_exc()
                failed.append(job.name)
                rows.append(harness.Row((job.name, "", "", "", "", "**failed**")))
            print(rows[-1], flush=True)
        page += [f"| **{GROUPS[group]}** | | | | | |", *map(str, harness.condensed(rows))]
    if options.write:
        write("jobs", "\n".join([setup, "", *page]))
    if failed:
        sys.exit(f"These raised an error or gave another answer: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
