"""What AFLC with RAER, and LiDER, add to an ER+AT step."""

import argparse

import torch

from arcl_tune.core import hardware
from benchmarks import loops

VARIANTS = {
    "AFLC and RAER": {"aflc.enabled": True, "raer.enabled": True},
    "ER+AT": {},
    "LiDER": {"lider.enabled": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    device = options.device
    precision = "bfloat16" if hardware.has_fast_bfloat16(device) else "float32"
    work = {
        name: loops.OurLoop(device, values | {"train.precision": precision})
        for name, values in VARIANTS.items()
    }
    rounds = loops.alternate(work, 1 + options.rounds, device)[1:]
    print(f"{loops.machine(device)}, {precision}; medians of {options.rounds} rounds")
    for name in ("AFLC and RAER", "LiDER"):
        print(f"{name}: {loops.ratio(rounds, name, 'ER+AT')} the time")


if __name__ == "__main__":
    main()
