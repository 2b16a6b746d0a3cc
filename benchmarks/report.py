"""The time that a report takes on simulated searches of five knobs and two seeds."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.simulation import FIVE_KNOBS, planted, scored, search_design, stored


def seconds(runs: int, root: Path) -> float:
    """The wall time of `arcl-tune report` on a search of that many runs."""
    design = search_design(FIVE_KNOBS, runs // 2, seeds=2)
    folder = stored(scored(*design, planted, np.random.default_rng(0)), root / "study")
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "arcl_tune", "report", folder.path], check=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=[1_000, 10_000])
    for runs in parser.parse_args().runs:
        with tempfile.TemporaryDirectory() as root:
            print(f"{runs:,} runs: {seconds(runs, Path(root)):.0f} s", flush=True)


if __name__ == "__main__":
    main()
