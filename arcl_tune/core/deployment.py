"""A trained run's classifier as a module of its own, and what is stored to build it again."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from arcl_tune.config.settings import Settings
from arcl_tune.core import hardware
from arcl_tune.core.attacks.pgd import LogitsOf
from arcl_tune.core.batches import in_batches
from arcl_tune.core.data.arrays import ImageSet
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.core.evaluation import are_probabilities, evaluation_batch_size, to_log_scale
from arcl_tune.core.learners.icarl import NearestMeans
from arcl_tune.core.trainer import Trainer
from arcl_tune.errors import InputError

_KEY = "deployment"  # in a final state; runs of earlier releases lack it
_NOISE_IMAGES = 4
_TOLERANCE = 1e-3  # of a score, which another device rounds differently
_BRIGHTEST = 16  # a perturbed image stays far below this, and one from 0 to 255 does not
_DARKEST = -0.25
_CAUSES = (
    "Either its code has changed, or a plug-in keeps a part of its classifier outside its "
    "buffers, parameters and submodules."
)


class DeployedClassifier(nn.Module):
    """A run's classifier, from N × C × H × W pixels in [0, 1] to scores in the dataset's order.

    Attributes:
        class_names: The label or name of the class in each column of the scores.
        image_shape: The channels, height and width of the images that it was trained on.
        classifier: The module that gives the scores, with its columns in the run's class order.
    """

    columns: Tensor

    def __init__(
        self,
        classifier: nn.Module,
        columns: Tensor,
        class_names: Sequence[str],
        image_shape: Sequence[int],
        takes_log: bool,
    ) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("columns", columns)
        self.class_names, self.image_shape = list(class_names), tuple(image_shape)
        self._takes_log = takes_log

    def forward(self, images: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            self._check(images)
        scores = self.classifier(images.to(torch.float32))
        return (to_log_scale(scores) if self._takes_log else scores)[:, self.columns]

    def _check(self, images: Tensor) -> None:
        """Refuse images in another form, on which the model would only guess."""
        if images.shape[1:] != self.image_shape:
            wanted, given = (" × ".join(map(str, s)) for s in (self.image_shape, images.shape))
            raise InputError(f"this model takes N × {wanted} images, not {given}")
        if not images.is_floating_point() or (images > _BRIGHTEST).any():
            raise InputError("this model takes floats from 0 to 1; divide the pixels by 255")
        if (images < _DARKEST).any():
            message = (
                "These pixels are far below 0. The model normalises its own input from [0, 1]."
            )
            warnings.warn(message, stacklevel=1)


class _Function(nn.Module):
    """A classifier that is a function, with the modules that it may call."""

    def __init__(self, scores: LogitsOf, network: nn.Module, learner: nn.Module) -> None:
        super().__init__()
        self._scores, self.network, self.learner = scores, network, learner

    def forward(self, images: Tensor) -> Tensor:
        return self._scores(images)

    def __reduce__(self) -> NoReturn:  # a copy would go on calling the original's modules
        raise TypeError(
            "This model cannot be copied or pickled, because its learner's classifier is not "
            "an nn.Module that holds the network. Load it again, or save it with torch.export."
        )


def final_state(trainer: Trainer) -> dict[str, Any]:
    """The trainer's final state, with an outline of its data and its scores on a few images."""
    benchmark = trainer.benchmark
    with torch.no_grad(), hardware.true_float32(), trainer.eval_classifier() as classifier:
        scores = classifier.scores(_noise(trainer))[:, _columns(benchmark)]
    outline = {
        "class_names": _class_names(benchmark),
        "image_shape": list(benchmark.train.images.shape[1:]),
        "labels": torch.tensor(benchmark.dataset_labels, dtype=torch.int32)[
            torch.tensor(benchmark.train.labels)
        ],
        "scores": scores.cpu(),
    }
    if isinstance(nearest := classifier.scores, NearestMeans):  # or it would need the exemplars
        outline["nearest_means"] = [nearest.means.cpu(), nearest.biases.cpu()]
    return trainer.final_state() | {_KEY: outline}


def without_data(
    state: dict[str, Any], settings: Settings, seed: int, device: torch.device
) -> DeployedClassifier | None:
    """A final state's classifier, or None unless it gives the stored scores without the images."""
    if _KEY not in state:
        return None
    trainer = _restore(state, settings, _Outline.of(state[_KEY], settings), seed, device)
    trainer.learner.run.images.batch = _NeedsImages.throw  # type: ignore[method-assign]
    try:
        model = _deploy(trainer, state[_KEY].get("nearest_means"))
        return model if _has_its_scores(model, trainer, state) else None
    except _NeedsImages:
        return None


def with_data(
    state: dict[str, Any], settings: Settings, benchmark: Benchmark, seed: int, device: torch.device
) -> DeployedClassifier:
    """A final state's classifier. It must give the stored scores, or else the run's accuracy."""
    trainer = _restore(state, settings, benchmark, seed, device)
    model = _deploy(trainer)
    if _KEY not in state:
        _check_accuracy(model, trainer)
    elif not _has_its_scores(model, trainer, state):
        _check_accuracy(model, trainer)
        warnings.warn(
            "This model has its run's clean accuracy, but other scores than the run stored, so "
            f"attacks may give other results. {_CAUSES}",
            stacklevel=1,
        )
    return model


class _NeedsImages(InputError):
    """A classifier has asked for training images, where there is only noise."""

    @classmethod
    def throw(cls, *arguments: object, **options: object) -> NoReturn:
        raise cls("this classifier reads training images late; read them in classifier() instead")


class _Outline(Benchmark):
    """A benchmark with the labels of the real one, and noise for its images."""

    @classmethod
    def of(cls, outline: dict[str, Any], settings: Settings) -> "_Outline":
        labels, shape = outline["labels"].long().numpy(), outline["image_shape"]
        # The images overlap in memory, so that there may be any number of them.
        noise = np.random.RandomState(0).bytes(len(labels) + math.prod(shape) - 1)
        windows = sliding_window_view(np.frombuffer(noise, np.uint8), math.prod(shape))
        images = ImageSet(windows.reshape(len(labels), *shape), labels)
        return cls(images, images, outline["class_names"], settings.data.tasks)

    def channel_statistics(self) -> tuple[list[float], list[float]]:
        channels = self.train.images.shape[-1]
        return [0.5] * channels, [0.25] * channels  # until the state replaces them


def _restore(
    state: dict[str, Any], settings: Settings, benchmark: Benchmark, seed: int, device: torch.device
) -> Trainer:
    train = settings.train.model_copy(update={"precision": "float32", "capture": False})
    trainer = Trainer(settings.model_copy(update={"train": train}), benchmark, seed, device)
    trainer.load_final_state(state)
    return trainer


@torch.no_grad()
def _deploy(trainer: Trainer, nearest_means: list[Tensor] | None = None) -> DeployedClassifier:
    """Take the classifier out of a trainer, which cannot train afterwards."""
    network, learner, benchmark = trainer.network.eval(), trainer.learner.eval(), trainer.benchmark
    learner.run.frozen = lambda: network  # type: ignore[assignment, return-value]
    noise = _noise(trainer)
    scores: LogitsOf
    if nearest_means:
        scores = NearestMeans(learner.run.frozen(), *nearest_means).to(noise.device)
    else:
        with hardware.true_float32():
            scores = learner.classifier().scores
    height, width, channels = benchmark.train.images.shape[1:]
    if not (isinstance(scores, nn.Module) and network in scores.modules()):
        scores = _Function(scores, network, learner)
    model = DeployedClassifier(
        scores,
        torch.tensor(_columns(benchmark), device=noise.device),
        _class_names(benchmark),
        (channels, height, width),
        takes_log=are_probabilities(scores(noise)),
    )
    # Channels-last gives gradients in that layout, which attacks fail to `view`.
    network.backbone.channels_last = False
    for weight in model.parameters():
        weight.data = weight.data.clone(memory_format=torch.contiguous_format)
    return model.requires_grad_(False).eval()


@torch.no_grad()
def _has_its_scores(model: nn.Module, trainer: Trainer, state: dict[str, Any]) -> bool:
    stored = state[_KEY]["scores"]
    with hardware.true_float32():
        scores = model(_noise(trainer)).cpu()
    least = _TOLERANCE * float(stored.abs().median())
    return torch.allclose(scores, stored, rtol=_TOLERANCE, atol=least)


@torch.no_grad()
def _check_accuracy(model: DeployedClassifier, trainer: Trainer) -> None:
    """Refuse a model that lacks the clean accuracy which its run has recorded on some task."""
    images, recorded = trainer.scored, trainer.results[-1].accuracies["class_il/clean"]
    seen = trainer.tasks[len(recorded) - 1].seen
    for number, (task, was) in enumerate(zip(trainer.tasks, recorded, strict=False), start=1):
        rows, correct = images.rows_of(task.current), 0
        for batch in map(images.batch, in_batches(rows, evaluation_batch_size(images))):
            with hardware.true_float32():
                guesses = model.classifier(batch.images)[:, :seen].argmax(dim=1)
            correct += int((guesses == batch.labels).sum())
        now = 100 * correct / len(rows)
        if abs(now - was) > 0.1 + 100 / len(rows):  # another device may tip a near tie
            raise InputError(
                f"the stored model has a clean accuracy of {now:.1f}% on task {number}, where its "
                f"run recorded {was:.1f}%. {_CAUSES}"
            )


def _noise(trainer: Trainer) -> Tensor:
    """A few images that depend on nothing but their shape."""
    shape = _NOISE_IMAGES, *trainer.benchmark.train.images.shape[1:]
    pixels = torch.from_numpy(np.random.RandomState(0).random_sample(shape)).float()
    return pixels.permute(0, 3, 1, 2).to(trainer.scored.device)


def _columns(benchmark: Benchmark) -> list[int]:
    """For each label of the dataset, its place in the run's class order."""
    return np.argsort(benchmark.dataset_labels).tolist()


def _class_names(benchmark: Benchmark) -> list[str]:
    return [benchmark.class_names[column] for column in _columns(benchmark)]
