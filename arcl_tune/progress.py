"""Live progress on standard error, read from the records."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from arcl_tune.config.keys import format_point
from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.records import RunRecord, TrialRecord
from arcl_tune.study.snapshot import Snapshot

POLL_SECONDS = 0.5
QUIET_LOG_SECONDS = 60  # without a terminal there is no bar, so a line is printed this often


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class _Reporter:
    def __init__(self, folder: StudyFolder, bar: Progress) -> None:
        self._folder, self._bar = folder, bar
        snapshot = folder.snapshot()
        self._at_launch = {trial.run_key(run.seed): run for trial, run in snapshot.runs}
        self._ended = {key: run.finished_at for key, run in self._at_launch.items()}
        self._training_since: tuple[float, float] | None = None
        self._estimated_at = self._expected_end = 0.0
        self._printed_at = time.monotonic()
        self._task = bar.add_task("starting", total=snapshot.planned_runs)
        self._print(_opening(snapshot, folder.path))

    def update(self) -> None:
        snapshot = self._folder.snapshot()
        done = snapshot.runs_done
        estimate = self._estimate(snapshot, done)
        summary = f"{snapshot.settled_runs}/{snapshot.planned_runs} runs, {estimate}"
        self._bar.update(self._task, completed=done, description=summary)
        suffix = "" if self._bar.console.is_terminal else f"  [{summary}]"
        for trial, run in snapshot.runs:
            key = trial.run_key(run.seed)
            if run.finished_at and self._ended.get(key) != run.finished_at:
                self._ended[key] = run.finished_at
                self._print(_outcome(trial, run, snapshot.study.spec.objectives) + suffix)
        if suffix and time.monotonic() - self._printed_at > QUIET_LOG_SECONDS:
            self._print(f"{done / snapshot.planned_runs:.0%} done{suffix}")

    def _estimate(self, snapshot: Snapshot, done: float) -> str:
        """The clock starts with the first run, so Ray's start-up does not count as slowness."""
        if self._training_since is None:
            if any(
                run.started_at and run != self._at_launch.get(trial.run_key(run.seed))
                for trial, run in snapshot.runs
            ):
                self._training_since = (time.monotonic(), done)
            return "starting"
        since, done_before = self._training_since
        if done <= done_before:
            return "ETA after the first epoch"
        if done != self._estimated_at:  # between two epochs' ends it only counts down
            pace = (time.monotonic() - since) / (done - done_before)
            self._estimated_at = done
            self._expected_end = time.monotonic() + pace * (snapshot.planned_runs - done)
        return f"ETA {format_duration(max(0, self._expected_end - time.monotonic()))}"

    def _print(self, line: str) -> None:
        self._bar.console.print(line, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._printed_at = time.monotonic()


def _opening(snapshot: Snapshot, path: Path) -> str:
    if snapshot.is_complete:
        return f"Nothing is left to train in {path}; for a fresh start, choose another --name."
    plan = f"{snapshot.study.trial_count} trial(s) × {len(snapshot.study.spec.seeds)} seed(s)"
    if done := snapshot.runs_done:
        return f"Resuming {plan} in {path}, from {int(100 * done / snapshot.planned_runs)}%"
    return f"Training {plan} in {path}"


def _outcome(trial: TrialRecord, run: RunRecord, objectives: list[str]) -> str:
    label = f"trial {trial.number}, seed {run.seed}"
    label += f" ({format_point(trial.params)})" if trial.params else ""
    if run.status != "finished":
        return f"{label}: {run.status}: {run.error}"
    scores = (f"{name.split('/')[-1]} {run.metrics[name]:.2f}" for name in objectives)
    return f"{label}: {', '.join(scores)}"


@contextmanager
def showing_progress(study_path: Path) -> Iterator[None]:
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    reporter = _Reporter(StudyFolder(study_path), bar)
    stopping = threading.Event()

    def follow() -> None:
        while not stopping.wait(POLL_SECONDS):
            reporter.update()
        reporter.update()

    thread = threading.Thread(target=follow, name="progress", daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            stopping.set()
            thread.join()
