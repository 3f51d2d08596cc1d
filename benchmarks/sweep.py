"""Times a sweep with its recommendation against one `local` eval run of the same suite.

The sweep goes first, in an empty home, so that it warms every cache for the eval.

    python benchmarks/sweep.py [DATA/suites/NAME] [--limit N]
"""

import argparse
import tempfile
import time
from collections.abc import Callable

from ragcore import Settings
from ragcore.evals.lab.recommendation import recommend
from ragcore.evals.lab.sweep import run_sweep
from ragcore.evals.runner import evaluate
from ragcore.evals.suites import load_suite


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds on the clock and of this process's CPU."""
    clock, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - cpu


def main() -> None:
    """Print both times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", help="a suite's folder; by default the demo")
    parser.add_argument("--limit", type=int, help="only the first N cases")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home, provider="local", phoenix="off")
        suite = load_suite(settings, options.suite).first(options.limit)
        # Indexing and loading the models belong to neither side.
        suite.assistant(settings).rehearse("What do these documents cover?")
        sweep = timed(lambda: recommend(run_sweep(suite, settings)))
        run = timed(lambda: evaluate(suite, settings))
    print(f"{suite.name}, {len(suite.cases)} cases")
    for name, ours, theirs in zip(("Clock", "CPU"), sweep, run, strict=True):
        print(f"{name}: sweep {ours:.1f} s, eval {theirs:.1f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
