"""The time that a report takes on simulated searches of five knobs and two seeds."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.simulation import FIVE_KNOBS, planted, scored, search_design, stored


def seconds(runs: int, root: Path) -> float:
    design = search_design(FIVE_KNOBS, runs // 2, seeds=2)
    folder = stored(scored(*design, planted, np.random.default_rng(0)), root / str(runs))
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "arcl_tune", "report", folder.path], check=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as root:
        small, large = (seconds(runs, Path(root)) for runs in (1_000, 10_000))
    print(f"1,000 runs: {small:.0f} s; 10,000 runs: {large:.0f} s, which is {large / small:.1f}×")


if __name__ == "__main__":
    main()
