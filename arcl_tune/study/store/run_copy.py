"""Check a settled run of another study, and copy it. That study is only read, and never locked."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from arcl_tune.errors import InputError
from arcl_tune.study.store.files import link_or_copy
from arcl_tune.study.store.folder import StudyFolder, weights_name
from arcl_tune.study.store.outcomes import OWN_PGD, Outcomes, outcomes_name
from arcl_tune.study.store.records import FORMAT, Record, RunRecord, TrialRecord
from arcl_tune.study.store.run_log import RunLog
from arcl_tune.study.store.tensors import load_trained_state

R = TypeVar("R", bound=Record)


class Unusable(Exception):
    """A file of another study's run cannot be trusted. The message names it."""


def read_exactly(path: Path, model: type[R]) -> R:
    """Read a record without its spare copy. A missing file raises FileNotFoundError."""
    try:
        record = model.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Unusable(f"{path} cannot be read ({error.strerror})") from None
    except (ValueError, LookupError):
        raise Unusable(f"{path} is damaged, or from a newer arcl-tune") from None
    if record.format > FORMAT:
        raise Unusable(f"{path} is from a newer arcl-tune")
    return record


@dataclass(frozen=True)
class Original:
    """A finished or diverged run in another study's folder, with its record as it was read."""

    path: Path
    run: RunRecord

    @property
    def study_name(self) -> str:
        return self.path.parents[1].name

    def check(self) -> None:
        """Raise Unusable unless the run is whole."""
        self._checked_outcomes(self.path)

    def copy_to(self, folder: StudyFolder, trial: TrialRecord, record: RunRecord) -> None:
        """Make this the trial's run, with `record` as its run.json, or raise Unusable.

        The models are linked first and checked afterwards, so what was checked is what is kept.
        """
        target = folder.run_folder(trial, record.seed)
        with _emptied(target.with_name(".copying")) as staging:
            for name in self._models:
                try:
                    link_or_copy(self.path / name, staging / name)
                except OSError as error:
                    cause = f"{self.path / name} cannot be copied ({error.strerror})"
                    raise Unusable(cause) from None
            outcomes = self._checked_outcomes(staging)
            _stop_other_work(target)
            for name in self._models:
                (staging / name).replace(target / name)
        for name, each in outcomes.items():
            folder.write(target / name, each)
        # Until this write, the study's own attempt can still resume from its checkpoint.
        folder.write_run(trial, record)
        with RunLog(target) as log:  # not a link, since each study may append to its own
            log.add_log_of(self.path)
            log.note(f"Taken from the study {self.study_name}.")
        for path in target.glob("*.pt"):
            if path.name not in self._models:
                path.unlink()

    @property
    def _models(self) -> dict[str, int]:
        """The files of the run's weights, each with the number of tasks that it has learnt."""
        run = self.run
        if run.status != "finished":
            return {}
        earlier = range(1, len(run.tasks)) if run.settings.get("record.task_weights") else ()
        return {weights_name(tasks): tasks for tasks in earlier} | {weights_name(): len(run.tasks)}

    def _checked_outcomes(self, models: Path) -> dict[str, Outcomes]:
        """Check the record, the weights in `models` and the attacks, and return the outcomes."""
        record = self.path / "run.json"
        try:
            if self.run.status == "finished" and not _metrics_follow_from_tasks(self.run):
                raise Unusable(f"{record} is damaged")
            for name, tasks in self._models.items():
                self._check_model(models / name, tasks)
            outcomes = dict(self._finished_attacks())
            # A run loses its record before it is trained again, so these files are all its own.
            if read_exactly(record, RunRecord).finished_at != self.run.finished_at:
                raise Unusable(f"{record} has just been replaced")
        except FileNotFoundError as error:
            raise Unusable(f"{error.filename} is missing") from None
        return outcomes

    def _check_model(self, path: Path, tasks: int) -> None:
        shown = self.path / path.name
        try:
            scores = [result["accuracies"] for result in load_trained_state(path)["results"]]
        except (InputError, OSError, LookupError, TypeError):
            raise Unusable(f"{shown} is missing or damaged") from None
        if scores != [task.accuracies for task in self.run.tasks[:tasks]]:
            raise Unusable(f"{shown} does not have the scores that run.json records")

    def _finished_attacks(self) -> Iterator[tuple[str, Outcomes]]:
        """The outcomes that the record's attacks rest on, by file. A later attack reads them."""
        if attacks := self.run.every_attack:
            yield OWN_PGD, read_exactly(self.path / OWN_PGD, Outcomes)
        for attack, done in attacks.items():
            name = outcomes_name(attack, done.images)
            if (outcomes := read_exactly(self.path / name, Outcomes)).counts != done.broken:
                raise Unusable(f"{self.path / name} does not have the counts that run.json records")
            yield name, outcomes


def _metrics_follow_from_tasks(run: RunRecord) -> bool:
    try:
        return run.training_metrics().items() <= run.metrics.items()
    except (LookupError, ValueError):
        return False


def _stop_other_work(run_folder: Path) -> None:
    """Delete a run's attacks and its lease, which a worker that was cut off may still hold."""
    run_folder.mkdir(exist_ok=True)
    (run_folder / ".worker").unlink(missing_ok=True)
    if (attacks := run_folder / "attacks").exists():
        shutil.rmtree(attacks)


@contextmanager
def _emptied(path: Path) -> Iterator[Path]:
    """An empty folder for the length of the block. A killed command may have left one behind."""
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)
