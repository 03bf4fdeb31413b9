"""Run from the clone, on an idle machine: python -m benchmarks [group ...] [--match TEXT]

A group is a module in benchmarks/jobs whose `jobs()` yields `Job`s. One with many rows may set
`SECONDS`, the time spent on each contender.
"""

import argparse
import importlib
import pkgutil

from benchmarks import harness, jobs


def main() -> None:
    groups = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(groups)}; all by default")
    parser.add_argument("--match", default="", help="only jobs whose name holds this text")
    parser.add_argument("--seconds", type=float, help="time spent on each contender")
    options = parser.parse_args()
    for group in options.groups or groups:
        module = importlib.import_module(f"benchmarks.jobs.{group}")
        print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n\n{harness.HEADER}")
        seconds = options.seconds or getattr(module, "SECONDS", 0.3)
        for job in module.jobs():
            if options.match in job.name:
                print(harness.row(job, harness.measure(job, seconds)), flush=True)


if __name__ == "__main__":
    main()
