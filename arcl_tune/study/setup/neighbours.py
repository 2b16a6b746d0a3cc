"""Find the runs of the other studies under a root that are the very run which a study needs."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from arcl_tune.config.keys import Values
from arcl_tune.config.protocol import Split
from arcl_tune.config.stored import as_trained
from arcl_tune.study.setup.precision import PRECISION
from arcl_tune.study.store.code import ATTACK_ROOTS, CodeOnDisk, is_current
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA, WEIGHTS, fingerprint, without_paths
from arcl_tune.study.store.records import Record, RunRecord, StudyRecord, TrialRecord
from arcl_tune.study.store.run_copy import Original, Unusable, read_exactly

_MOST_TO_PROBE = 8  # for more names than this, listing a folder is quicker than asking for each


@dataclass(frozen=True)
class WantedRun:
    """A run that a study needs."""

    trial: TrialRecord
    seed: int
    split: Split
    settings: Values  # the trial's, with the precision that `auto` stands for

    def fingerprints(self) -> list[str]:
        """Those that the run can have in another study, which may or may not have said auto."""
        digests = _of_inputs(self.trial)
        spellings = (self.settings, self.settings | {PRECISION: "auto"})
        return [fingerprint(values, digests) for values in spellings]

    def is_recorded_by(self, run: RunRecord) -> bool:
        """Whether the record has this seed, split and settings. Paths may differ."""
        theirs, ours = (
            without_paths(as_trained(values, self.split), {})
            for values in (run.settings, self.settings)
        )
        return (run.seed, run.split, theirs) == (self.seed, self.split, ours)


class Neighbours:
    """The studies beside one study, as they are at each look-up."""

    def __init__(self, folder: StudyFolder, study: StudyRecord) -> None:
        self._own, self._launched = folder.path, study.digests
        self._digests: dict[Path, dict[str, dict[str, str]]] = {}  # by study and fingerprint
        self.faults: dict[Path, str] = {}  # by run folder: why it was passed over

    def originals(self, wanted: Collection[WantedRun]) -> Iterator[list[Original]]:
        """For each wanted run in turn, the runs that are the same, the most attacked first."""
        by_trial = {run.trial.fingerprint: run for run in wanted}  # its seeds need no new hash
        hashes = {key: run.fingerprints() for key, run in by_trial.items()}
        names = [[f"{h}-seed{run.seed}" for h in hashes[run.trial.fingerprint]] for run in wanted]
        places = self._places({name for each in names for name in each})
        disk = CodeOnDisk()
        for run, own_names in zip(wanted, names, strict=True):
            paths = [path for name in own_names for path in places.get(name, ())]
            yield sorted(self._matching(run, paths, disk), key=_preference)

    def _places(self, names: set[str]) -> dict[str, list[Path]]:
        """The run folders of these names. It avoids pathlib, which is slow for 1,000 studies."""
        places, root = defaultdict(list), str(self._own.parent)
        for study in _listed(root) if names else ():
            runs = f"{root}/{study}/runs"
            if len(names) > _MOST_TO_PROBE:
                found = names.intersection(_listed(runs))
            else:
                found = {name for name in names if os.access(f"{runs}/{name}", os.F_OK)}
            if found and Path(root, study).resolve() != self._own:
                for name in found:
                    places[name].append(Path(runs, name))
        return places

    def _matching(
        self, wanted: WantedRun, paths: Iterable[Path], disk: CodeOnDisk
    ) -> Iterator[Original]:
        """The settled runs among these whose records show that they are the wanted one."""
        for path in paths:
            try:
                run = read_exactly(path / "run.json", RunRecord)
                if not run.ran_to_its_end:
                    continue
                is_same = wanted.is_recorded_by(run) and self._has_our_code(run, disk)
                if is_same and self._digests_of(path) == _of_inputs(wanted.trial):
                    if _has_unusable_attacks(run, path, disk):
                        run.withdraw_attacks()
                    yield Original(path, run)
            except FileNotFoundError:  # it has not started, or it has just been deleted
                continue
            except (LookupError, TypeError, OSError):
                self.faults[path] = f"{path / 'run.json'} is damaged"
            except Unusable as fault:
                self.faults[path] = str(fault)

    def _has_our_code(self, run: RunRecord, disk: CodeOnDisk) -> bool:
        """Whether the run has today's code, and no file of it was edited after our launch."""
        files = (run.code or {}).items()
        return is_current(run, disk) and all(self._launched.get(k, v) == v for k, v in files)

    def _digests_of(self, run_folder: Path) -> dict[str, str]:
        """The digests of a run's data and weights, which only its study's trials record."""
        study, key = run_folder.parents[1], run_folder.name.partition("-")[0]
        if key not in self._digests.get(study, ()):
            folder = StudyFolder(study)
            read_exactly(folder.study_file, Record)
            known = self._digests[study] = {}
            for number in range(len(_listed(str(folder.trial_file(0).parent)))):
                with suppress(FileNotFoundError, Unusable):
                    trial = read_exactly(folder.trial_file(number), TrialRecord)
                    known[trial.fingerprint] = _of_inputs(trial)
            if key not in known:
                raise Unusable(f"the record of the trial of {run_folder} is missing or damaged")
        return self._digests[study][key]


def _has_unusable_attacks(run: RunRecord, path: Path, disk: CodeOnDisk) -> bool:
    """Whether other code made one of the run's attacks, or the user has deleted them."""
    if not (attacks := run.every_attack):
        return False
    code = disk.code(ATTACK_ROOTS)
    return any(a.code != code for a in attacks.values()) or not (path / "attacks").is_dir()


def _of_inputs(trial: TrialRecord) -> dict[str, str]:
    """The digests of a trial's data and weights. A trial of format 1 also has its plug-ins'."""
    return {part: digest for part, digest in trial.digests.items() if part in (DATA, WEIGHTS)}


def _preference(original: Original) -> tuple[int, int, bool, str]:
    """The most attacks first, then the most attacked images, then the study that trained it."""
    attacks = original.run.every_attack.values()
    images = sum(attack.images for attack in attacks)
    return -len(attacks), -images, original.run.reused_from is not None, original.study_name


def _listed(folder: str) -> list[str]:
    """The names in a folder, and none if it is not a folder that can be read."""
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
