"""Which joint run a diagnosed run is compared with."""

from pathlib import Path

from arcl_tune.config.stored import as_trained, is_defended
from arcl_tune.errors import InputError
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA

_SELECT_IMAGES = ("name", "val_fraction", "train_per_class", "eval_per_class", "image_size")


def joint_runs(path: Path) -> list[StoredRun]:
    """The finished runs of the learner joint in a study's folder, or in one run's folder."""
    path = path.expanduser().resolve()
    is_run = path.parent.name == "runs" and (path.parent.parent / "study.json").is_file()
    folder = StudyFolder(path.parent.parent if is_run else path)
    try:
        runs = [StoredRun(folder, trial, run) for trial, run in folder.snapshot().distinct_runs]
    except InputError as error:
        raise InputError(f"--reference: {error}") from None
    runs = [r for r in runs if r.run.status == "finished" and (not is_run or r.path == path)]
    if not runs:
        raise InputError(f"--reference: {path} holds no finished run")
    joint = [r for r in runs if r.run.settings["learner.name"] == "joint"]
    if not joint:
        learners = ", ".join(sorted({r.run.settings["learner.name"] for r in runs}))
        raise InputError(f"--reference: {path} holds no run of learner joint, only of {learners}")
    return joint


def partner(subject: StoredRun, joint: list[StoredRun]) -> StoredRun:
    """A run of the joint trial that is most like the subject, on the same seed if possible."""
    alike = [r for r in joint if r.trial.digests[DATA] == subject.trial.digests[DATA]]
    if not alike:
        raise InputError(
            f"--reference: {joint[0].path} was not trained and scored on the images of trial "
            f"{subject.trial.number} ({_differences(joint[0], subject)})"
        )
    best = max(_likeness(r, subject) for r in alike)
    alike = [r for r in alike if _likeness(r, subject) == best]
    by_trial = {r.trial.number: r.path for r in reversed(alike)}
    if len(by_trial) > 1:
        raise InputError(
            f"--reference: several joint trials fit trial {subject.trial.number}; name a run:"
            + "".join(f"\n  {by_trial[n]} (trial {n})" for n in sorted(by_trial)[:10])
        )
    return next((r for r in alike if r.run.seed == subject.run.seed), alike[0])


def _likeness(joint: StoredRun, subject: StoredRun) -> tuple[bool, ...]:
    """What two runs have in common, the most important first."""
    theirs, ours = (as_trained(each.run.settings, each.run.split) for each in (joint, subject))
    keys = ("backbone.name", "defense.name", "threat.norm", "threat.eps")
    return is_defended(theirs) == is_defended(ours), *(theirs[k] == ours[k] for k in keys)


def _differences(joint: StoredRun, subject: StoredRun) -> str:
    """How the data of two runs differs, as a clause."""
    theirs, ours = (
        {"split": run.split} | {f"data.{k}": run.settings.get(f"data.{k}") for k in _SELECT_IMAGES}
        for run in (joint.run, subject.run)
    )
    found = [
        f"its {key} is {theirs[key] or 'not set'}, against {ours[key] or 'not set'}"
        for key in ours
        if theirs[key] != ours[key]
    ]
    return "; ".join(found) or "the files' content differs"
