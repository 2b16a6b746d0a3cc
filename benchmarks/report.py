"""The time that a report takes on simulated searches of two seeds, and five knobs or variants."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.simulation import (
    FIVE_KNOBS,
    FIVE_METHODS,
    METHODS_SPACE,
    planted,
    planted_methods,
    scored,
    search_design,
    stored,
)


def seconds(runs: int, root: Path, has_variants: bool) -> float:
    """The wall time of `arcl-tune report` on a search of that many runs."""
    if has_variants:
        trials, truth = runs // (2 * len(FIVE_METHODS)), planted_methods
        design = search_design(METHODS_SPACE, trials, seeds=2, variants=FIVE_METHODS)
    else:
        design, truth = search_design(FIVE_KNOBS, runs // 2, seeds=2), planted
    folder = stored(scored(*design, truth, np.random.default_rng(0)), root / "study")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "arcl_tune", "report", folder.path], check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--variants", action="store_true", help="search five methods apart")
    given = parser.parse_args()
    for runs in given.runs:
        with tempfile.TemporaryDirectory() as root:
            print(f"{runs:,} runs: {seconds(runs, Path(root), given.variants):.0f} s", flush=True)


if __name__ == "__main__":
    main()
