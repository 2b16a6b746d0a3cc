"""The command line, which shares the time among the parts."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks import gpu
from benchmarks.gpu import aflc, capture, methods, speed
from benchmarks.gpu.bench import Bench, Table, describe, in_processes

CHECKS: dict[str, Callable[[Bench], bool]] = {
    "methods": methods.run,
    "capture": capture.run,
    "speed": speed.run,
}
AFLC_CHECKS: dict[str, Callable[[Bench], bool]] = {
    "aflc-large": partial(aflc.run, defense="at", papers_buffer=5120),
    "aflc-small": partial(aflc.run, defense="at", papers_buffer=200),
    "aflc-trades": partial(aflc.run, defense="trades", papers_buffer=200),
}
PARTS = CHECKS | AFLC_CHECKS
# Limits in minutes. A check ends when it is done, but an AFLC part fills the time that it gets.
FOR_A_CHECK, FOR_AFLC, IN_ALL = 7.5, 6, 24.5


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=gpu.__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all that can run")
    add("--cifar", type=Path, metavar="FILE", help="an npz of CIFAR-10 or of a sample, for aflc-*")
    add("--device", type=torch.device, default="cuda")
    add("--minutes", type=float, help="for each part; default: under 8, and under 25 for all")
    add("--at-once", type=int, default=min(8, os.cpu_count() or 1), help="checks on the card")
    add("--per-class", type=int, help="aflc-*'s images of a class; default: what the time allows")
    add("--seed", type=int, default=0, help="of aflc-*")
    add("--miniature", action="store_true", help="tiny runs, which only test this program")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if options.cifar is None and AFLC_CHECKS.keys() & options.parts:
        parser.error("the aflc parts need --cifar FILE")
    if options.cifar and not options.cifar.is_file():
        parser.error(f"--cifar: {options.cifar} is not a file")
    if any(n is not None and n <= 0 for n in (options.minutes, options.at_once, options.per_class)):
        parser.error("--minutes, --at-once and --per-class must be above 0")
    return options


def main() -> None:
    options = parse_options()
    parts = options.parts or list(PARTS if options.cifar else CHECKS)
    end, failed = time.time() + 60 * IN_ALL, []
    shared = ("device", "miniature", "at_once", "cifar", "per_class", "seed")
    until = partial(Bench, **{name: getattr(options, name) for name in shared})
    bench = until(deadline=end)
    ((_, machine),) = in_processes(bench, {"machine": partial(describe, bench)})
    if isinstance(machine, Exception):
        sys.exit(str(machine))
    for number, name in enumerate(parts):
        began = time.time()
        limit, sharers = (FOR_A_CHECK, 1) if name in CHECKS else (FOR_AFLC, len(parts) - number)
        minutes = options.minutes or min(limit, (end - began) / 60 / sharers)
        Table.say(f"## {name}\n\n{machine}")
        if not PARTS[name](until(deadline=began + 60 * minutes)):
            failed.append(name)
        Table.say(f"\nThis part took {time.time() - began:.0f} s.\n")
    if failed:
        sys.exit(f"These parts have a row that failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
