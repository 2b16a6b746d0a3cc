"""Take the runs that a study needs from the studies beside it, so that none is trained twice."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from arcl_tune.study.setup.neighbours import Neighbours, WantedRun
from arcl_tune.study.setup.precision import PRECISION, with_precision
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import StudyRecord, TrialRecord
from arcl_tune.study.store.run_copy import Original, Unusable
from arcl_tune.text import counted

_MOST_NAMED = 5


class Donors:
    """The studies beside a study, as a source of its runs.

    `study` stands in for the folder's own record, which a plan has not written.
    """

    def __init__(self, folder: StudyFolder, study: StudyRecord | None = None) -> None:
        self._folder, self._study = folder, study or folder.read_study()
        self._neighbours = Neighbours(folder, self._study)

    @property
    def faults(self) -> dict[Path, str]:
        """Why each damaged run was passed over."""
        return self._neighbours.faults

    def take(self, trial: TrialRecord, seed: int) -> bool:
        """Copy a run that is not settled here from a study that has it. False if none does."""
        if self._folder.read_run(self._study, trial, seed).is_settled:
            return False
        return bool(self.take_all([(trial, seed)]))

    def take_all(self, runs: Iterable[tuple[TrialRecord, int]]) -> Counter[str]:
        """Copy those of these unsettled runs that other studies have, and count them by study."""
        taken = Counter[str]()
        for wanted, originals in self._offers(runs):
            for original in originals:
                own = {"settings": wanted.settings, "attack_errors": {}, "kept_with": {}}
                record = original.run.model_copy(update=own | {"reused_from": original.study_name})
                try:
                    original.copy_to(self._folder, wanted.trial, record)
                except Unusable as fault:
                    self.faults[original.path] = str(fault)
                else:
                    taken[original.study_name] += 1
                    break
        return taken

    def find_all(self, runs: Iterable[tuple[TrialRecord, int]]) -> dict[str, Original]:
        """What `take_all` would copy, by the key of the run. Nothing is written."""
        found = {}
        for wanted, originals in self._offers(runs):
            if original := next(filter(self._is_whole, originals), None):
                found[wanted.trial.run_key(wanted.seed)] = original
        return found

    def _is_whole(self, original: Original) -> bool:
        try:
            original.check()
        except Unusable:
            return False
        return True

    def _offers(
        self, runs: Iterable[tuple[TrialRecord, int]]
    ) -> Iterator[tuple[WantedRun, list[Original]]]:
        """Each run whose precision is known, with the other studies' runs that are the same."""
        split, auto = self._study.spec.split, self._study.auto_precision
        every = (WantedRun(t, seed, split, with_precision(t.settings, auto)) for t, seed in runs)
        wanted = [run for run in every if run.settings[PRECISION] != "auto"]
        return zip(wanted, self._neighbours.originals(wanted), strict=True)


def take_finished_runs(folder: StudyFolder) -> list[str]:
    """Take what other studies have of the runs of the stored trials, and say so in a few lines.

    The caller must have claimed the folder. A run whose precision only a worker can tell is left
    to the queue. So are the runs of a search with `stopping`, which decides what seeds it needs.
    """
    if folder.read_study().spec.stopping:
        return []
    donors, runs = Donors(folder), folder.snapshot().distinct_runs
    taken = donors.take_all((trial, run.seed) for trial, run in runs if not run.is_settled)
    lines = [f"Passed over another study's run: {fault}." for fault in donors.faults.values()]
    if len(lines) > _MOST_NAMED:
        lines[_MOST_NAMED - 1 :] = [f"Passed over {len(lines) - _MOST_NAMED + 1:,} more such runs."]
    if taken:
        lines.append(f"Took {counted(taken.total(), 'finished run')} from {named_donors(taken)}.")
    return lines


def named_donors(taken: Counter[str]) -> str:
    """The studies that runs come from, such as 'mi_alpha (6), mi_rho (3)'."""
    if len(taken) == 1:
        return next(iter(taken))
    named = [f"{name} ({count:,})" for name, count in taken.most_common(_MOST_NAMED)]
    return ", ".join(named) + (" and other studies" if len(taken) > _MOST_NAMED else "")
