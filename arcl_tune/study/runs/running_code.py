"""The code that a run really executes, followed while it trains so that no two versions mix."""

from arcl_tune.config import imports, plugins
from arcl_tune.config.sources import parse
from arcl_tune.errors import InputError
from arcl_tune.study.store.code import CodeOnDisk, Roots, known_code, refuse_edited_core
from arcl_tune.study.store.identity import plugins_of
from arcl_tune.study.store.records import Code, RunRecord, StudyRecord, TrialRecord


class RunningCode:
    """Keeps a run's `code` up to date, and refuses to go on with code that nobody has accepted.

    Args:
        resumes: Whether the run goes on from a checkpoint, which has code of its own.
        loads: The watch on imports that is open while the run trains.
    """

    def __init__(
        self,
        study: StudyRecord,
        trial: TrialRecord,
        run: RunRecord,
        resumes: bool,
        loads: imports.Loads,
    ) -> None:
        for reference in plugins_of(run.settings).values():
            plugins.load(reference)
        self._run, self._loads, self._roots = run, loads, Roots.of(run.settings)
        self._disk, self._resumes = CodeOnDisk(), resumes
        self._launched = study.digests
        self._earlier = known_code(study, trial, run, self._disk) if resumes else {}
        self._kept = run.kept_with if resumes else {}
        self._first_seen: Code = {}

    def begin(self) -> None:
        """Check and record the code of a run that is built, and has not been trained on yet."""
        refuse_edited_core([self._roots])
        self._record()
        self._run.kept_with = self._kept

    def update(self) -> bool:
        """Check and record what the plug-ins have imported since, and return whether it is new."""
        before = self._run.code
        if self._roots.plugins:
            self._record()
        return self._run.code != before

    def _record(self) -> None:
        code: Code = {}
        for key, file in self._disk.files(self._roots, self._loads).items():
            content = imports.executed_content(file)
            code[key] = self._disk.digest(file) if content is None else parse(content).digest
        accepted = (self._launched, self._earlier | self._kept, self._first_seen)
        if edited := [k for k in code if any(a.get(k, code[k]) != code[k] for a in accepted)]:
            raise InputError(
                f"{', '.join(edited)} changed after the command had started; run it again"
            )
        self._first_seen |= code
        if self._resumes and self._run.code is None:  # its start is of format 1, and unknown
            return
        # A run that was kept has been trained by two versions, and equals neither.
        mixed = dict.fromkeys(self._kept.keys() & (code | self._earlier).keys(), "mixed")
        self._run.code = self._earlier | code | mixed
