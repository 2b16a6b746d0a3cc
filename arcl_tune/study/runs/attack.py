"""Attack one trained run, from where the attack stopped, and add the scores to its record."""

import time
import traceback
import zlib
from collections.abc import Iterator, Mapping
from statistics import fmean

import numpy as np
import torch

from arcl_tune.core import hardware
from arcl_tune.core.attacks.scoring import Sample, stratified_rows
from arcl_tune.core.attacks.stages import Target
from arcl_tune.core.batches import in_batches
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import FEWEST_PER_BATCH, Classifier, pgd_20
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import StudyError
from arcl_tune.metrics import SCENARIOS
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.store.attack_records import AttackRecord
from arcl_tune.study.store.code import ATTACK_ROOTS, CodeOnDisk, refuse_edited_core
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.lease import RunLease
from arcl_tune.study.store.outcomes import OWN_PGD, AttackPlan, Outcomes, outcomes_name
from arcl_tune.study.store.records import RunRecord, TrialRecord, describe_error, now

# The same on every device, since an attack's random draws follow its batches.
_PIXELS_PER_BATCH = 500 * 32 * 32


class AttackRunner:
    """Runs one attack on a run's final model, and saves the outcomes after every step."""

    def __init__(
        self, folder: StudyFolder, trial: TrialRecord, seed: int, plan: AttackPlan
    ) -> None:
        self._folder, self._trial, self._plan = folder, trial, plan
        self._lease = RunLease(folder, trial, seed)
        self._run = self._lease.run
        self._code = CodeOnDisk().code(ATTACK_ROOTS)

    def execute(
        self, benchmarks: Mapping[str, Benchmark], device: torch.device, versions: Mapping[str, str]
    ) -> RunRecord:
        """Attack the run and return its record, which holds any error in `attack_errors`."""
        run, name, benchmark = self._run, self._plan.name, benchmarks[self._trial.digests[DATA]]
        if self._plan.is_met_by(run, benchmark):
            return run
        with self._lease.held(device, versions) as environment, hardware.true_float32():
            try:
                trainer = StoredRun(self._folder, self._trial, run).load(benchmark, device)
                refuse_edited_core([ATTACK_ROOTS])
                pgd = self._own_pgd(trainer)
                with trainer.eval_classifier() as classifier:
                    outcomes = self._attack(trainer, classifier, pgd)
                self._score(trainer, outcomes, pgd, environment)
                self._score_worst_cases(trainer, pgd)
                run.attack_errors.pop(name, None)
            except Exception as error:
                run.attack_errors[name] = describe_error(error)
                traceback.print_exc()
            self._lease.write("run.json", run)
        return run

    def _own_pgd(self, trainer: Trainer) -> Outcomes:
        """Repeat the run's last evaluation by example, which also checks the loaded model."""
        if (self._lease.path / OWN_PGD).exists():
            return self._read(OWN_PGD)
        verdicts, everything = trainer.evaluate(), _sample(trainer, None)
        outcomes = Outcomes(steps=0)
        for scenario in SCENARIOS:
            clean, robust = verdicts[f"{scenario}/clean"], verdicts[f"{scenario}/robust"]
            wrong = {"clean": np.flatnonzero(~clean).tolist()}
            outcomes.broken[scenario] = wrong | {"pgd": np.flatnonzero(clean & ~robust).tolist()}
            outcomes.stalled[scenario] = np.flatnonzero(verdicts[f"{scenario}/stalled"]).tolist()
            was = fmean(self._run.tasks[-1].accuracies[f"{scenario}/clean"])
            now_is = everything.faa(wrong)
            if abs(was - now_is) > 0.1 + 100 / len(clean):  # another device may tip a near tie
                raise StudyError(f"the stored model has a clean FAA of {now_is:.2f}, not {was:.2f}")
        self._lease.write(OWN_PGD, outcomes)
        return outcomes

    def _attack(self, trainer: Trainer, classifier: Classifier, pgd: Outcomes) -> Outcomes:
        """Run the remaining steps. A step is one stage of the attack on one batch's survivors."""
        images = self._plan.images_of(self._run, trainer.benchmark)
        sample, file = _sample(trainer, images), outcomes_name(self._plan.name, images)
        steps = [
            (scenario, target, rows, name, stage)
            for scenario, target, rows in _batches(trainer, classifier, sample)
            for name, stage in target.stages(self._plan.name).items()
        ]
        outcomes = Outcomes(steps=len(steps), code=self._code)
        for scenario in SCENARIOS:
            wrong = np.intersect1d(pgd.broken[scenario]["clean"], sample.rows)
            outcomes.broken[scenario] = {"clean": wrong.astype(int).tolist()}
        if (self._lease.path / file).exists():
            begun = self._read(file)
            if begun.code in ({}, self._code) or begun.steps_done == begun.steps:
                outcomes = begun  # otherwise it starts again, since other code has begun it
        self._lease.write(file, outcomes)
        for scenario, target, rows, name, stage in steps[outcomes.steps_done :]:
            start, broken = time.monotonic(), outcomes.broken[scenario]
            left, fallen = np.intersect1d(rows, sample.rows[sample.survives(broken)]), []
            if len(left):
                batch = trainer.scored.batch(left)
                seed = zlib.crc32(f"{self._run.seed} {scenario} {rows[0]}".encode())
                breaks = target.breaks(stage, batch.images, batch.labels, seed)
                fallen = left[breaks.cpu().numpy()].tolist()
            broken[name] = broken.get(name, []) + fallen
            outcomes.steps_done += 1
            outcomes.seconds += time.monotonic() - start
            self._lease.write(file, outcomes)
        return outcomes

    def _score(
        self, trainer: Trainer, outcomes: Outcomes, pgd: Outcomes, environment: dict[str, str]
    ) -> None:
        """Add a finished attack to the run's record and metrics."""
        run, name = self._run, self._plan.name
        images = self._plan.images_of(run, trainer.benchmark)
        sample, warnings = _sample(trainer, images), []
        for scenario, broken in outcomes.broken.items():
            run.metrics[f"{run.split}/{scenario}/{name}_faa"] = sample.faa(broken)
            stalled = pgd.stalled.get(scenario, ())
            signs = sample.warnings(name, broken, pgd.broken[scenario], stalled)
            warnings += [f"{scenario}: {sign}" for sign in signs]
        run.attacks[name] = AttackRecord(
            finished_at=now(),
            seconds=outcomes.seconds,
            images=images,
            task_images=np.unique(sample.tasks, return_counts=True)[1].tolist(),
            is_on_every_image=images == len(trainer.benchmark.scored.labels),
            pgd_faa={scenario: sample.faa(pgd.broken[scenario]) for scenario in SCENARIOS},
            broken=outcomes.counts,
            warnings=warnings,
            environment=environment,
            code=outcomes.code,
        )

    def _score_worst_cases(self, trainer: Trainer, pgd: Outcomes) -> None:
        """Score each attack's images under every attack that has covered all of them."""
        run = self._run
        found = {n: self._read(outcomes_name(n, done.images)) for n, done in run.attacks.items()}
        for done in run.attacks.values():
            sample = _sample(trainer, done.images)
            covering = [pgd, *(found[n] for n in found if run.attacks[n].images >= done.images)]
            for scenario in SCENARIOS:
                worst = sample.faa(*(outcomes.broken[scenario] for outcomes in covering))
                done.worst_faa[scenario] = worst
                if done.is_on_every_image:
                    run.metrics[f"{run.split}/{scenario}/worst_faa"] = worst

    def _read(self, name: str) -> Outcomes:
        return self._folder.read(self._lease.path / name, Outcomes)


def _sample(trainer: Trainer, images: int | None) -> Sample:
    """That many of the scored images, in the classes' proportions; all of them for None."""
    labels = trainer.benchmark.scored.labels
    rows = stratified_rows(labels, images or len(labels))
    return Sample(rows, labels[rows] // trainer.benchmark.classes_per_task)


def _batches(
    trainer: Trainer, classifier: Classifier, sample: Sample
) -> Iterator[tuple[str, Target, np.ndarray]]:
    """The scenario, the model under attack and the rows of each batch."""
    pgd = pgd_20(trainer.settings.threat)
    groups = [("class_il", range(trainer.benchmark.classes), sample.rows)]
    for number, task in enumerate(trainer.tasks):
        groups.append(("task_il", task.current, sample.rows[sample.tasks == number]))
    size = max(FEWEST_PER_BATCH, _PIXELS_PER_BATCH // trainer.scored.pixels_per_image)
    for scenario, allowed, rows in groups:
        for part in in_batches(rows, size):
            yield scenario, Target(classifier, allowed, pgd, trainer.robust_loss.v), part
