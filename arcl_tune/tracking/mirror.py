"""Copy a study's records to its MLflow experiment. It is safe to repeat or to interrupt."""

import logging
import os
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.locks import locked
from arcl_tune.study.store.records import StudyRecord
from arcl_tune.study.store.snapshot import Trial
from arcl_tune.study.store.watcher import Watcher
from arcl_tune.tracking import description, entries
from arcl_tune.tracking.batching import BatchingClient
from arcl_tune.tracking.entries import Entry, Identity
from arcl_tune.tracking.experiment import TRAIN, Experiment, open_experiment
from arcl_tune.tracking.model_export import winners_of
from arcl_tune.tracking.models import log_winners
from arcl_tune.tracking.runs import REVISION_TAG, MlflowRuns
from arcl_tune.tracking.store import DamagedStore, Store, cause_of

if TYPE_CHECKING:
    from mlflow import MlflowClient

_FAULTS_IN_A_ROW = 3  # then uploads wait for the last pass, since each fault may be a long wait
_LONG_CURVES = 250  # points; more take longer to write than all the rest of a run
_UNANSWERED = "unanswered"
_AT_ONCE = 4  # trials that are sent to a server, where each call waits for the network

T = TypeVar("T")
TrialEntries = tuple[int, list[Entry]]  # with the trial's number
OnTrial = Callable[[str, int, int], None]
"""Takes what is being copied, for how many trials that is done, and how many there are."""

logger = logging.getLogger(__name__)


class Mirror:
    """Keeps one study's MLflow experiment equal to its records."""

    def __init__(self, study_path: Path, store: Store, on_trial: OnTrial = lambda *_: None) -> None:
        self.computes_answer = True  # which takes seconds
        self._folder = StudyFolder(study_path)
        self._store = store
        self._on_trial = on_trial
        self._token = uuid.uuid4().hex
        self._watcher: Watcher | None = None
        self._experiment: Experiment
        self._runs: MlflowRuns
        self._trial_count = 0
        self._owners: dict[str, int] = {}  # by fingerprint: the trial under which its runs are
        self._for_last_pass: set[int] = set()  # trials that show as running, or lack something
        self._current: dict[int, list[Identity]] = {}  # by trial: what its records stand for
        self._question = ""  # a digest of the study file
        self._basis = ""  # of the description: that digest, and one of the results
        self._models: dict[str, str] = {}  # by winner: its URI
        self._faults = Counter[str]()  # by part: how many in a row
        self._warned: set[str] = set()
        self._warning = threading.Lock()

    def experiment(self) -> Experiment:
        """The study's experiment. It is created if need be, and no run is written."""
        name, study = self._folder.path.name, self._folder.read_study()

        def attempt() -> Experiment:
            with self._store.writing() as client:
                return open_experiment(client, self._store, name, study)

        return _after_repair(attempt)

    def sync(self, is_live: bool) -> str:
        """Write what has changed, and return the experiment's id.

        Unless `is_live`, unfinished runs are shown as stopped, and the description gets the answer.
        """
        return _after_repair(lambda: self._attempt(is_live))

    def _attempt(self, is_live: bool) -> str:
        try:
            with self._only_writer(), self._store.writing_runs() as client:
                self._sync(client, is_live)
        except BaseException:
            self._watcher = None  # a write may or may not have arrived, so look again
            raise
        return self._experiment.id

    @contextmanager
    def _only_writer(self) -> Iterator[None]:
        """Hold the study's mirror lock. If another mirror wrote last, read MLflow again."""
        if not os.access(self._folder.path, os.W_OK):  # someone else's study, shown by `ui`
            yield
            return
        with locked(self._folder.mirror_lock) as last_writer:
            last_writer.seek(0)
            if last_writer.read() != self._token:
                self._watcher = None
                last_writer.truncate(0)
                last_writer.write(self._token)
            yield

    def _open(self, client: "MlflowClient") -> Watcher:
        watcher = Watcher(self._folder)
        study, trials = watcher.study, self._folder.read_trials()
        self._experiment = open_experiment(client, self._store, self._folder.path.name, study)
        self._runs = MlflowRuns(client, self._experiment, study.id)
        self._question, self._basis = entries.digest(study.spec), self._experiment.basis(client)
        if self._experiment.is_shared and not self._basis:
            self._experiment.describe(client, description.of_train(self._experiment.page), TRAIN)
        self._trial_count = len(trials)
        by_rank = sorted(trials, key=lambda trial: (trial.number in study.dropped, trial.number))
        self._owners = {trial.fingerprint: trial.number for trial in reversed(by_rank)}
        return watcher

    def _sync(self, client: "MlflowClient", is_live: bool) -> None:
        watcher = self._watcher = self._watcher or self._open(client)
        study = watcher.study
        if not is_live:
            self._faults.clear()
            while self._for_last_pass:
                watcher.forget(self._for_last_pass.pop())
        if not self._basis.startswith(self._question):
            self._withdraw_answer(client, study)
        has_changed = self._write_trials(client, watcher, is_live)
        current = {identity for each in self._current.values() for identity in each}
        for identity in self._runs.known.keys() - current - {(entries.REPORT, None)}:
            self._withdraw_answer(client, study)
            self._runs.set_aside(client, identity)
        if isinstance(client, BatchingClient):
            client.commit()  # the table should not wait for the answer
        if self._experiment.is_shared:
            return
        if report := entries.report_entry(self._folder.report):
            self._write(client, report)
        if study.spec.confirms and (has_changed or not is_live):
            with self._tolerating("the models"):
                self._log_winners(client)
        if not is_live and self.computes_answer:
            with self._tolerating("the answer"):
                records, answer = description.answer_source(self._folder)
                if not self._basis.endswith(basis := entries.digest((records, self._models))):
                    self._describe(
                        client, study, answer() + description.of_models(self._models), basis
                    )

    def _log_winners(self, client: "MlflowClient") -> None:
        winners = {}
        for winner in winners_of(self._folder):
            run = self._runs.known.get(entries.run_identity(winner.stored.trial, winner.stored.run))
            if run and not run.is_deleted and winner.path.exists():
                winners[run.run_id, winner.name] = winner
        self._models = {}
        self._models = log_winners(client, self._experiment.id, winners)

    def _write_trials(self, client: "MlflowClient", watcher: Watcher, is_live: bool) -> bool:
        """Write the changed trials, if any. Long curves come last, so the table is whole sooner."""
        study, waiting = watcher.study, []

        def without_long_curves() -> Iterator[TrialEntries]:
            for trial in watcher.changed():
                found = self._entries(study, trial, is_live)
                if any(map(self._may_wait, found)):
                    waiting.append(trial.record.number)
                brief = [replace(e, curves=[]) if self._may_wait(e) else e for e in found]
                yield trial.record.number, brief

        def whole() -> Iterator[TrialEntries]:
            for number in waiting:
                trial = self._folder.read_with_runs(study, self._folder.read_trial(number))
                yield number, self._entries(study, trial, is_live)

        done = 0
        for done in self._write_each(client, study, without_long_curves()):
            self._on_trial("scores", done, self._trial_count)
        for count in self._write_each(client, study, whole()):
            self._on_trial("curves", count, len(waiting))
        return done > 0

    def _write_each(
        self, client: "MlflowClient", study: StudyRecord, trials: Iterable[TrialEntries]
    ) -> Iterator[int]:
        """Write the trials, to a server several at once, and yield how many are done."""
        rest, done, write = iter(trials), 0, partial(self._write_trial, client)
        while group := list(islice(rest, _AT_ONCE if self._store.is_server else 1)):
            if not all(self._runs.shows(entry) for _, found in group for entry in found):
                self._withdraw_answer(client, study)
            if len(group) == 1:
                write(*group[0])
            else:
                with ThreadPool(len(group)) as pool:  # whose threads never delay an exit
                    pool.starmap(write, group)
            yield (done := done + len(group))

    def _may_wait(self, entry: Entry) -> bool:
        return len(entry.curves) > _LONG_CURVES and entry.identity not in self._runs.known

    def _entries(self, study: StudyRecord, trial: Trial, is_live: bool) -> list[Entry]:
        """The trial's own entry, and then those of its runs."""
        number, started = trial.record.number, [run for run in trial.runs if run.started_at]
        is_owner = self._owners.setdefault(trial.record.fingerprint, number) == number
        own = started if is_owner else []
        found = [entries.run_entry(self._folder, study, trial, run, is_live) for run in own]
        if self._experiment.is_shared:
            found = [entries.train_entry(self._folder, study, entry) for entry in found]
        elif started or (entries.trial_key(trial), None) in self._runs.known:
            found.insert(0, entries.trial_entry(study, trial, is_live))
        return found

    def _write_trial(self, client: "MlflowClient", number: int, found: list[Entry]) -> None:
        self._current[number] = [entry.identity for entry in found]
        self._for_last_pass.discard(number)
        parent = None
        for entry in found:
            if not self._write(client, entry, parent) or entry.state == "RUNNING":
                self._for_last_pass.add(number)
            if entry.tags["kind"] == "trial":
                if entry.identity not in self._runs.known:
                    return
                parent = self._runs.known[entry.identity].run_id

    def _write(self, client: "MlflowClient", entry: Entry, parent: str | None = None) -> bool:
        """Write an entry, and say whether MLflow has all of it now."""
        from mlflow.exceptions import MlflowException

        run = self._runs.known.get(entry.identity)
        before = run.progress if run else None
        try:
            self._runs.write(client, entry, parent)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            self._warn("some runs", error)  # one that it refuses must not hold back the others
            return False
        run = self._runs.known[entry.identity]
        if self._runs.lacks_artifacts(entry) and self._faults["artifacts"] < _FAULTS_IN_A_ROW:
            with self._tolerating("artifacts"):
                self._runs.upload(client, entry)
        if run.progress != before:
            client.set_tag(run.run_id, REVISION_TAG, run.progress, synchronous=True)
        return not self._runs.lacks_artifacts(entry)

    def _withdraw_answer(self, client: "MlflowClient", study: StudyRecord) -> None:
        """Take the answer out of the description, before the runs that it rests on change."""
        if not self._experiment.is_shared:
            with self._tolerating("the answer"):
                self._describe(client, study, description.NO_ANSWER, _UNANSWERED)

    def _describe(self, client: "MlflowClient", study: StudyRecord, text: str, basis: str) -> None:
        if (basis := f"{self._question}/{basis}") != self._basis:
            table = description.about_the_table(study.spec, self._experiment.page)
            self._experiment.describe(client, f"{text}\n\n{table}", basis)
            self._basis = basis

    @contextmanager
    def _tolerating(self, part: str) -> Iterator[None]:
        """Let no fault in this part hold back the metrics."""
        try:
            yield
            self._faults[part] = 0
        except Exception as error:
            self._faults[part] += 1
            self._warn(part, error)

    def _warn(self, part: str, error: Exception) -> None:
        with self._warning:
            is_first = part not in self._warned
            self._warned.add(part)
        if is_first:
            logger.warning(
                "MLflow lacks %s of %s: %s\nThe rest is copied, and the study's folder has "
                "everything. 'arcl-tune ui' tries again.",
                *(part, self._folder.path.name, cause_of(error)),
            )


def _after_repair(work: Callable[[], T]) -> T:
    """Do some work on the store, and once more if a damaged store had to be replaced."""
    try:
        return work()
    except DamagedStore as damage:
        logger.warning("%s", damage)
        return work()
