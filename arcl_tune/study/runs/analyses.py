"""Each analysis of one run: the sample that it takes, and when it does not apply."""

import numpy as np
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from arcl_tune.config.threats import USUAL_EPS
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.diagnostics import flatness, smoothness
from arcl_tune.core.diagnostics.samples import batches, fixed_generator, sample
from arcl_tune.core.gradients import trained_weights
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import InputError
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.store import diagnosis as records

IMAGES = 256  # of the training set, and of each side in the guessing game
COSINE_IMAGES = 100  # per task
SURFACE_IMAGES, SURFACE_STEPS, SURFACE_REACH = 16, 17, 2  # the reach is in units of ε
SIGMAS, NOISE_DRAWS = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0), 5
HESSIAN_PROBES = 32


class NotApplicable(Exception):
    """An analysis has no meaning for this run. The message gives the reason."""


class Analyses:
    """The analyses of one run, with a method for each name in `ANALYSES`."""

    def __init__(
        self, run: StoredRun, reference: StoredRun | None, data: Benchmark, device: torch.device
    ) -> None:
        self._subject, self._reference = run, reference
        self._benchmark, self._device = data, device
        self._final = final = run.load(data, device)
        self._images = images = final.learner.run.images
        self._weights = list(trained_weights(final.network).values())
        self._norm = final.settings.threat.norm
        self._radius = final.settings.threat.eps or USUAL_EPS[self._norm]
        self._first_task = images.rows_of(final.tasks[0].current)
        self._exemplars = np.unique(final.memory.buffer.rows)
        self._first_exemplars = np.intersect1d(self._first_task, self._exemplars)
        self._training_rows = sample(images, np.arange(len(images.host_labels)), IMAGES)

    def head_gradients(self) -> records.HeadGradients:
        final = self._final
        if not (recorder := final.recorders.get("head_gradients")):
            raise NotApplicable(
                "head gradients are measured during training; run a new study with "
                "record.head_gradients: true"
            )
        tasks = np.linspace(0, len(final.tasks), len(recorder.epochs), endpoint=False)
        return records.HeadGradients(tasks=tasks.tolist(), norms=recorder.epochs)

    def cosine(self) -> records.Cosine:
        final, stored = self._final, self._reference
        assert stored
        if stored.identity == self._subject.identity:
            raise NotApplicable("the run is the reference itself")
        cosines = smoothness.gradient_cosines
        joint, by_task = stored.load(self._benchmark, self._device), []
        with final.eval_classifier() as ours, joint.eval_classifier() as theirs:
            for task in final.tasks:
                rows = sample(final.scored, final.scored.rows_of(task.current), COSINE_IMAGES)
                pairs = ((b, joint.scored.batch(b.rows)) for b in batches(final.scored, rows))
                parts = [cosines(ours.scores, a, theirs.scores, b) for a, b in pairs]
                by_task.append(torch.cat(parts))
        name, defense = stored.folder.read_study().spec.name, joint.settings.defense.name
        return records.Cosine(
            reference=f"trial {stored.trial.number} of {name} (defense {defense})",
            reference_seed=stored.run.seed,
            reference_settings=stored.trial.settings,
            images=sum(map(len, by_task)),
            by_task=[float(values.mean()) for values in by_task],
        )

    def guessing(self) -> records.Guessing:
        task, members = self._final.tasks[0].current, self._first_exemplars
        others = np.setdiff1d(self._first_task, members)
        if not len(self._exemplars):
            raise NotApplicable("the run keeps no exemplars")
        if not len(members) or not len(others):
            share = "every" if len(members) else "no"
            raise NotApplicable(f"the final buffer holds {share} image of task 1")
        if len(task) < 2:
            raise NotApplicable("a task of one class has no task-IL margin")
        members, others = (sample(self._images, rows, IMAGES) for rows in (members, others))
        rows, generator = np.concatenate([members, others]), fixed_generator()
        with self._final.eval_classifier() as classifier:
            scores = [
                smoothness.membership_scores(
                    classifier.scores, b, task, self._radius, generator, self._norm
                )
                for b in batches(self._images, rows)
            ]
        auc = roc_auc_score(np.isin(rows, members), torch.cat(scores).cpu().numpy())
        return records.Guessing(auc=auc, members=len(members), others=len(others))

    def surfaces(self) -> records.Surfaces:
        final, has_exemplars = self._final, len(self._first_exemplars) > 0
        rows = self._first_exemplars if has_exemplars else self._first_task
        rows = sample(self._images, rows, SURFACE_IMAGES)
        offsets = SURFACE_REACH * self._radius * torch.linspace(-1, 1, SURFACE_STEPS)
        earlier = range(1, len(final.results)) if final.settings.record.task_weights else ()
        stages = [
            self._surface(self._subject.load(self._benchmark, self._device, task), rows, offsets)
            for task in earlier
            if final.tasks[task - 1].seen > 1  # one class has no rival
        ]
        return records.Surfaces(
            around_exemplars=has_exemplars,
            lacks_earlier_tasks=len(final.results) > 1 and not earlier,
            images=len(rows),
            norm=self._norm,
            offsets=offsets.tolist(),
            stages=[*stages, self._surface(final, rows, offsets)],
        )

    def _surface(self, model: Trainer, rows: np.ndarray, offsets: torch.Tensor) -> records.Surface:
        seen, batch = model.learner.run.task.seen, self._images.batch(rows)
        with model.eval_classifier() as classifier:
            margins = smoothness.margin_surfaces(
                lambda x: classifier.scores(x)[:, :seen],
                batch,
                offsets,
                fixed_generator(),
                self._norm,
                model.scored.pixels_per_image,
            )
        return records.Surface(
            after_task=sum(task.seen <= seen for task in model.tasks),
            correct=100 * float((margins > 0).double().mean()),
            margins=margins.quantile(0.5, dim=0).tolist(),
        )

    def weight_noise(self) -> records.WeightNoise:
        data = batches(self._images, self._training_rows)
        means = []
        with self._final.differentiable_classifier() as classifier:
            for sigma in SIGMAS:
                generator, draws = fixed_generator(), []  # the same directions at every sigma
                for _ in range(NOISE_DRAWS if sigma else 1):
                    with flatness.noisy(self._weights, sigma, generator):
                        draws.append(flatness.loss_and_accuracy(classifier.scores, data))
                means.append(np.mean(draws, axis=0))
        loss, accuracy = np.transpose(means).tolist()
        return records.WeightNoise(sigmas=list(SIGMAS), loss=loss, accuracy=accuracy)

    def hessian(self) -> records.Hessian:
        data = batches(self._images, self._training_rows)
        with self._final.differentiable_classifier() as classifier:
            estimates = flatness.trace_estimates(
                classifier.scores, self._weights, data, HESSIAN_PROBES, fixed_generator()
            ).numpy()
        return records.Hessian(trace=estimates.mean(), standard_error=stats.sem(estimates))

    def lipschitz(self) -> records.Lipschitz:
        def estimates(rows: np.ndarray) -> list[float]:
            data = batches(self._images, sample(self._images, rows, IMAGES))
            return smoothness.lipschitz_estimates(self._final.network, data).tolist()

        try:
            on_training_images = estimates(self._training_rows)
        except InputError:
            raise NotApplicable("the backbone gives too few feature maps to compare") from None
        lider = self._final.regularisers.get("lider")
        return records.Lipschitz(
            training_images=on_training_images,
            exemplars=estimates(self._exemplars) if len(self._exemplars) else None,
            targets=lider.get_parameter("targets").relu().tolist() if lider else None,
        )
