"""What a shared first task saves in the shipped search over α.

Each run is trained twice in this process: as the search trains it, and in a twin study that keeps
no first task. The two must end with the same scores.
"""

import argparse
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
import yaml

from arcl_tune.config.study_file import Options, load_search
from arcl_tune.core.trainer import Trainer
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.search.trial_queue import TrialQueue
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.folder import StudyFolder

SEARCH = Path(__file__).parents[1] / "search_spaces" / "aflc_alpha.yaml"
APART, SHARED = "trained by each run", "shared"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=5, help="for each task")
    options = parser.parse_args()
    study = yaml.safe_load(SEARCH.read_text())
    study |= {"trials": options.trials, "seeds": list(range(options.seeds))}
    study["fixed"] |= {"train.precision": "float32", "train.epochs": options.epochs}
    spec = load_search(study, Options())
    inputs, cpu = load_inputs(spec), torch.device("cpu")
    steps, seconds = Counter[str](), {APART: 0.0, SHARED: 0.0}
    with (
        tempfile.TemporaryDirectory() as root,
        mock.patch.object(Trainer, "step", autospec=True, side_effect=Trainer.step) as step,
    ):
        # Under two roots, so that neither study takes the other's finished runs.
        folders = {name: StudyFolder(Path(root, name, spec.name)) for name in ("warm-up", *seconds)}
        for folder in folders.values():
            open_study(folder, spec, inputs)
        queue = TrialQueue(folders[SHARED], slots=1)
        while started := queue.start_next():
            trial, seed = folders[SHARED].read_trial(started[0]), started[1]
            runs = {}
            for name in seconds if steps else folders:
                folders[name].write_trial(trial)
                step.reset_mock()
                start = time.process_time()
                runs[name] = TrainRunner(folders[name], trial, seed).execute(
                    inputs.benchmarks, cpu, {}
                )
                if name in seconds:
                    seconds[name] += time.process_time() - start
                    steps[name] += step.call_count
            shutil.rmtree(folders[APART].first_task_file("any").parent, ignore_errors=True)
            assert runs[SHARED].status == "finished", runs[SHARED].error
            assert runs[SHARED].matrices == runs[APART].matrices
            queue.end(*started, runs[SHARED])
    print("| first task | training steps | CPU seconds |\n|---|---|---|")
    for name in seconds:
        print(f"| {name} | {steps[name]:,} | {seconds[name]:.1f} |")
    gains = (each[APART] / each[SHARED] for each in (steps, seconds))
    print("| gain | {:.2f}× | {:.2f}× |".format(*gains))


if __name__ == "__main__":
    main()
