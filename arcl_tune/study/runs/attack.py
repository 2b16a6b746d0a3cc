"""Attack one trained run, from where the attack stopped, and add the scores to its record."""

import socket
import time
import zlib
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from arcl_tune.config.threats import EVALUATION_STEPS, ThreatSettings, evaluation_step
from arcl_tune.core import hardware
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.attacks.scoring import Sample, stratified_rows
from arcl_tune.core.attacks.stages import Target
from arcl_tune.core.batches import in_batches
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import FEWEST_PER_BATCH, Classifier, pgd_20
from arcl_tune.core.task import task_numbers
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import StudyError
from arcl_tune.metrics import ATTACKS, SCENARIOS, mean_accuracy
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.runs.output import logged_output
from arcl_tune.study.store.attack_records import Attack, AttackRecord
from arcl_tune.study.store.code import ATTACK_ROOTS, CodeOnDisk, refuse_edited_core
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.identity import DATA
from arcl_tune.study.store.lease import RunLease
from arcl_tune.study.store.outcomes import OWN_PGD, AttackPlan, Outcomes, outcomes_name
from arcl_tune.study.store.records import RunRecord, TrialRecord, now

# The same on every device, since an attack's random draws follow its batches.
_PIXELS_PER_BATCH = 500 * 32 * 32


class AttackRunner:
    """Runs one attack on a run's final model at each ε, and saves the outcomes after every step."""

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
        run, benchmark = self._run, benchmarks[self._trial.digests[DATA]]
        if not (left := self._plan.left_for(run, benchmark)):
            return run
        with (
            self._lease.held(device, versions, self._plan.resources) as environment,
            logged_output(self._lease.path, run.settings, echo=False) as log,
            hardware.true_float32(),
        ):
            for key, attack in left.items():
                log.note(
                    f"Attacking with {key} on {socket.gethostname()}, {environment['device']}."
                )
                try:
                    trainer = StoredRun(self._folder, self._trial, run).load(benchmark, device)
                    refuse_edited_core([ATTACK_ROOTS])
                    pgd = self._own_pgd(trainer)
                    with trainer.eval_classifier() as classifier:
                        outcomes = self._attack(attack, trainer, classifier, pgd)
                    self._score(attack, trainer, outcomes, pgd, environment)
                    run.attack_errors.pop(key, None)
                    log.note(f"The attack {key} finished.")
                except Exception as error:
                    run.attack_errors[key] = log.note_failure(f"The attack {key}", error)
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
            was = mean_accuracy(
                self._run.tasks[-1].accuracies[f"{scenario}/clean"], everything.classes
            )
            now_is = everything.faa(wrong)
            if abs(was - now_is) > 0.1 + 100 / len(clean):  # another device may tip a near tie
                raise StudyError(f"the stored model has a clean FAA of {now_is:.2f}, not {was:.2f}")
        self._lease.write(OWN_PGD, outcomes)
        return outcomes

    def _attack(
        self, attack: Attack, trainer: Trainer, classifier: Classifier, pgd: Outcomes
    ) -> Outcomes:
        """Run the remaining steps. A step is one stage of the attack on one batch's survivors."""
        key = attack.key(self._run.settings)
        images = self._plan.images_of(key, self._run, trainer.benchmark)
        sample, file = _sample(trainer, images), outcomes_name(key, images)
        steps = [
            (scenario, target, rows, name, stage)
            for scenario, target, rows in _batches(attack, trainer, classifier, sample)
            for name, stage in target.stages(attack.name).items()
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
        self,
        attack: Attack,
        trainer: Trainer,
        outcomes: Outcomes,
        pgd: Outcomes,
        environment: dict[str, str],
    ) -> None:
        """Add a finished attack to the run's record, and under its own threat to its metrics."""
        run, key = self._run, attack.key(self._run.settings)
        images = self._plan.images_of(key, run, trainer.benchmark)
        sample = _sample(trainer, images)
        done = AttackRecord(
            attack=attack,
            finished_at=now(),
            seconds=outcomes.seconds,
            images=images,
            task_images=np.unique(sample.tasks, return_counts=True)[1].tolist(),
            is_on_every_image=images == len(trainer.benchmark.scored.labels),
            faa={scenario: sample.faa(outcomes.broken[scenario]) for scenario in SCENARIOS},
            clean_faa={s: sample.faa({"clean": pgd.broken[s]["clean"]}) for s in SCENARIOS},
            pgd_faa={scenario: sample.faa(pgd.broken[scenario]) for scenario in SCENARIOS},
            broken=outcomes.counts,
            warnings=[],
            environment=environment,
            code=outcomes.code,
        )
        if not attack.has_threat_of(run.settings):
            run.other_threats[key] = done
            return
        for scenario, broken in outcomes.broken.items():
            if key in ATTACKS:  # with other steps, it must not pose as the usual attack
                run.metrics[f"{run.split}/{scenario}/{key}_faa"] = done.faa[scenario]
            stalled = pgd.stalled.get(scenario, ())
            signs = sample.warnings(key, broken, pgd.broken[scenario], stalled)
            done.warnings += [f"{scenario}: {sign}" for sign in signs]
        run.attacks[key] = done
        self._score_worst_cases(trainer, pgd)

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
    classes = [len(task.current) for task in trainer.tasks]
    return Sample(rows, task_numbers(trainer.tasks)[labels[rows]], classes)


def _pgd_for(attack: Attack, threat: ThreatSettings) -> Pgd:
    """The run's own PGD-20, or else one whose step follows the attack's ε and steps."""
    own, steps = pgd_20(threat), attack.steps or EVALUATION_STEPS
    if (attack.norm, attack.eps, steps) == (own.norm, own.eps, EVALUATION_STEPS):
        return own
    return Pgd(attack.eps, evaluation_step(attack.eps, steps), steps, attack.norm)


def _batches(
    attack: Attack, trainer: Trainer, classifier: Classifier, sample: Sample
) -> Iterator[tuple[str, Target, np.ndarray]]:
    """The scenario, the model under attack and the rows of each batch."""
    pgd = _pgd_for(attack, trainer.settings.threat)
    groups = [("class_il", range(trainer.benchmark.classes), sample.rows)]
    for number, task in enumerate(trainer.tasks):
        groups.append(("task_il", task.current, sample.rows[sample.tasks == number]))
    size = max(FEWEST_PER_BATCH, _PIXELS_PER_BATCH // trainer.scored.pixels_per_image)
    for scenario, allowed, rows in groups:
        for part in in_batches(rows, size):
            yield scenario, Target(classifier, allowed, pgd, trainer.robust_loss.v), part
