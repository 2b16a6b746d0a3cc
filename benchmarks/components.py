"""The time of a step with AFLC and RAER, LiDER, MART or N-FGSM, relative to one of ER+AT."""

import argparse

import torch

from benchmarks import loops

VARIANTS = {
    "AFLC and RAER": {"aflc.enabled": True, "raer.enabled": True},
    "ER+AT": {},
    "LiDER": {"lider.enabled": True},
    "MART": {"defense.name": "mart"},
    "N-FGSM": {"defense.name": "n_fgsm"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=12)
    loops.StepOptions.add_to(parser)
    options = parser.parse_args()
    torch.set_num_threads(1)
    size = loops.StepOptions.of(options)
    device, precision = size.device, size.fastest_precision
    work = {
        name: loops.TrainerLoop(size, values | {"train.precision": precision})
        for name, values in VARIANTS.items()
    }
    rounds = loops.alternate(work, 1 + options.rounds, device)[1:]
    print(f"{loops.machine(device)}, {precision}; medians of {options.rounds} rounds")
    for name in (name for name in VARIANTS if name != "ER+AT"):
        print(f"{name}: {loops.ratio(rounds, name, 'ER+AT')} the time")


if __name__ == "__main__":
    main()
