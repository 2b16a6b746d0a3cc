"""Stop a search at random moments, and check that it ends as an unbroken one does.

python -m tests.study.disruptions [--faults 20] [--seed 0]
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

import arcl_tune
from tests.study.helpers import (
    COMMAND,
    FIVE_TASKS,
    STUDY,
    TWO_SLOTS,
    cli,
    digits_file,
    finished_at,
    mlflow_runs,
    wait_for,
    with_fixed,
    without_ray,
    write_study_file,
)

# The signal, and what the victim's command line holds. Without that, it is the command itself.
FAULTS = {
    "kill -9": (signal.SIGKILL, None),
    "SIGTERM": (signal.SIGTERM, None),
    "Ctrl-C": (signal.SIGINT, None),
    "kill -9 of a worker": (signal.SIGKILL, "ray::ImplicitFunc"),
    "kill -9 of Tune's driver": (signal.SIGKILL, "arcl_tune.study.ray.child"),
}
SHARE_DURING_START_UP, START_UP_SECONDS, TRAINING_SECONDS = 0.25, 8, 1
# TPE learns from results as the default sampler does, and needs no torch at each new launch.
SEARCH = with_fixed(FIVE_TASKS) | {"sampler": {"name": "tpe", "startup_trials": 2}}
RUNS = STUDY["trials"] * len(STUDY["seeds"])
MARK = "DISRUPTED_SEARCH"


class Search:
    def __init__(self, file, number, options):
        name = f"disrupted{number}" if number else "unbroken"
        # It holds out the same images, but keeps each search from taking another's runs.
        options = [*options, f"--set=data.val_fraction={0.251 + number * 1e-7}"]
        self.path = file.parent / name
        self.log = file.with_name(f"{name}.log")
        self.command = [*COMMAND, "search", file, "--root", file.parent, "--name", name, *options]
        self.process, self.finished = None, {}

    def launch(self):
        if not self.is_running:
            with self.log.open("a") as log:
                self.process = subprocess.Popen(
                    self.command,
                    env=os.environ | TWO_SLOTS | {MARK: str(self.path)},
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    def processes(self, titled=""):
        """All that the command started, orphans too. Ray's retitling can blank an environment."""
        found = set()
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get(MARK) == str(self.path):
                with contextlib.suppress(psutil.Error):
                    found |= {process, *process.children(recursive=True)}
        return [process for process in found if titled in title_of(process)]

    def await_a_run(self):
        done = len(finished_at(self.path))
        wait_for(lambda: len(finished_at(self.path)) > done or not self.is_running)

    def strike(self, fault):
        """False if the search ended before there was anything to strike."""
        number, title = FAULTS[fault]
        wait_for(lambda: not self.is_running or self.processes(title or ""))
        family, victims = self.processes(), self.processes(title or "")
        if not (self.is_running and victims):
            return False
        may_end_first = len(finished_at(self.path)) >= RUNS - 2
        with contextlib.suppress(ProcessLookupError):
            if title:
                os.kill(victims[0].pid, number)
            else:  # a terminal signals the whole foreground group
                (os.killpg if fault == "Ctrl-C" else os.kill)(self.process.pid, number)
        if "worker" not in fault:
            # Before Python has set its handlers, a signal has its default effect.
            expected = ([1] if title else [128 + number, -number]) + [0] * may_end_first
            assert self.process.wait(120) in expected, (fault, self.log.read_text())
            wait_for(lambda: not any(map(title_of, family + self.processes())), seconds=30)
        self.check_nothing_is_lost()
        return True

    def check_nothing_is_lost(self):
        earlier, self.finished = self.finished, finished_at(self.path)
        assert earlier.items() <= self.finished.items(), "a finished run was lost or repeated"

    def finish(self):
        self.launch()
        assert self.process.wait(600) == 0, self.log.read_text()
        wait_for(lambda: not self.processes(), seconds=30)
        return self.outcome()

    def outcome(self):
        """What each run scored."""
        self.check_nothing_is_lost()
        client, parents, children = mlflow_runs(self.path.parent, self.path.name)
        assert (len(parents), len(children)) == (STUDY["trials"], RUNS)
        assert not any(row["reused_from"] for row in arcl_tune.status(self.path).rows)
        assert {run.info.status for run in parents + children} == {"FINISHED"}
        for child in children:
            assert len(client.get_metric_history(child.info.run_id, "curve/train/loss")) == 5
        return [
            (trial.number, run.seed, trial.params, run.matrices, [task.loss for task in run.tasks])
            for trial, run in arcl_tune.status(self.path).snapshot.runs
        ]


def title_of(process):
    """Empty once it has ended."""
    try:
        return " ".join(process.cmdline()) if process.is_running() else ""
    except psutil.Error:
        return ""


def disrupt(root, faults, seed, options=(), beside=True):
    """The unbroken search has the same root. It runs `beside` the others, or later without Ray."""
    study = with_fixed(digits_file(root / "digits.npz"), SEARCH)
    chance, file = random.Random(seed), write_study_file(root / "study.yaml", study)
    waiting = list(itertools.islice(itertools.cycle(FAULTS), faults))
    chance.shuffle(waiting)
    searches = [Search(file, 0, options)]
    try:
        if beside:
            searches[0].launch()
        while waiting:
            assert len(searches) <= faults + 1, f"searches keep ending before a {waiting[-1]}"
            searches.append(search := Search(file, len(searches), options))
            while waiting:
                search.launch()
                if chance.random() < SHARE_DURING_START_UP:
                    time.sleep(chance.uniform(0, START_UP_SECONDS))
                else:
                    search.await_a_run()
                    time.sleep(chance.uniform(0, TRAINING_SECONDS))
                if not search.strike(waiting[-1]):
                    assert search.process.wait(600) == 0, search.log.read_text()
                    break
                print(f"{search.path.name}: {waiting.pop()} at {len(search.finished)} runs")
        disrupted = [search.finish() for search in searches[1:]]
        if beside:
            return [searches[0].finish(), *disrupted]
        with without_ray(slots=2):
            cli(*searches[0].command[len(COMMAND) :])
        return [searches[0].outcome(), *disrupted]
    finally:
        for search in searches:
            if search.is_running:
                search.process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as root:
        unbroken, *disrupted = disrupt(Path(root), options.faults, options.seed)
    assert all(outcome == unbroken for outcome in disrupted)
    print(f"After {options.faults} faults, {len(disrupted)} searches equal the unbroken one.")


if __name__ == "__main__":
    main()
