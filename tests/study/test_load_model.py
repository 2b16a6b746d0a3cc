"""A loaded model is the one that was scored, in the dataset's own labels."""

import copy
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.datasets import load_digits

import arcl_tune
from arcl_tune.config.learners import LEARNERS
from arcl_tune.errors import InputError
from tests.study.helpers import Bench

DIGITS = load_digits()
PIXELS = (DIGITS.images * 15).astype(np.uint8)
TRAIN, TEST = slice(150), slice(150, 230)
IMAGES, LABELS = torch.tensor(PIXELS[TEST, None] / 255).float(), DIGITS.target[TEST]
PLUGINS = """
import torch
from arcl_tune.plugin import Classifier, Defense, ExperienceReplay

class Biased(ExperienceReplay):
    def __init__(self, settings, run):
        super().__init__(settings, run)
        self.bias = torch.nn.Buffer(torch.zeros(10))

    def end_task(self):
        self.bias[: self.run.task.past] += 1.5

    def classifier(self):
        return Classifier(lambda images: (self.run.frozen()(images) + self.bias).softmax(dim=1))

class Hidden(ExperienceReplay):
    bias = 0

    def end_task(self):
        self.bias = 9.0 * (torch.arange(10) < self.run.task.past)

    def classifier(self):
        network = self.run.frozen()
        return Classifier(lambda images: network(images) + self.bias)

class Sharpened(Hidden):
    def classifier(self):
        network, factor = self.run.frozen(), 30 if torch.is_tensor(self.bias) else 1
        return Classifier(lambda images: factor * network(images))

class Kernel(ExperienceReplay):
    def classifier(self):
        "The exemplars vote, but only on images near them, which noise is not."
        network, memory = self.run.frozen(), self.run.memory
        old = memory.exemplars(torch.arange(len(memory.buffer)).numpy())
        assert (old.images == 0).float().mean() > 0.1, "a fit may well fail on other images"
        votes = torch.nn.functional.one_hot(old.labels, 10).float()

        def scores(images):
            distances = torch.cdist(images.flatten(1), old.images.flatten(1))
            return network(images) + 50 * (2.2 - distances).relu() @ votes

        return Classifier(scores)

class Loss(Defense):
    def losses(self, outputs):
        return 1.0 * super().losses(outputs)
"""


def train(values, labels=DIGITS.target, seeds=(0,), **study):
    """A sweep on a file of digits, in a shuffled class order."""
    arrays = {"x_train": PIXELS[TRAIN], "y_train": labels[TRAIN]}
    np.savez("digits.npz", **arrays, x_test=PIXELS[TEST], y_test=labels[TEST])
    fixed = {"data.name": "npz", "data.path": "digits.npz", "data.class_order": "seed"}
    fixed |= {"data.tasks": "6,4", "train.epochs": 3, "train.batch_size": 10, "threat.eps": 0.3}
    fixed |= {"defense.name": "none"} | values
    study = {
        "fixed": fixed,
        "split": "test",
        "seeds": list(seeds),
        "grid": {"train.lr": [0.1]},
    } | study
    rates = study["grid"]["train.lr"]
    bench = Bench(Path("studies"), study, [{"train.lr": rate} for rate in rates])
    for trial in range(len(rates)):
        for seed in seeds:
            assert (run := bench.run(trial, seed)).status == "finished", run.error
    return bench.folder.path


def accuracies(model, row, labels=LABELS):
    """On each task that the row has scored, from the raw images and the file's labels."""
    names = labels.astype(str)
    correct = np.array(model.class_names)[model(IMAGES).argmax(dim=1)] == names
    tasks = np.split(row["class_order"], np.cumsum([6]))
    return [100 * correct[np.isin(names, task)].mean() for task in tasks]


def recorded(row):
    return approx(row["matrices"]["test/class_il/clean"][-1])


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learners_model_has_its_runs_accuracy(learner):
    defended = {"defense.name": "at", "threat.train_steps": 1, "threat.eps": 0.02}
    study = train({"learner.name": learner} | (defended if learner == "flair" else {}))
    (row,) = arcl_tune.status(study).rows
    assert (study / row["model"]).is_file() and row["class_order"] != sorted(row["class_order"])
    Path("digits.npz").unlink()
    before = torch.get_rng_state()
    model = arcl_tune.load_model(study)
    assert torch.equal(before, torch.get_rng_state())
    assert model.class_names == list("0123456789") and model.image_shape == (1, 8, 8)
    assert accuracies(model, row) == recorded(row) and max(accuracies(model, row)) > 30
    assert not any(module.training for module in model.modules())


def test_the_model_works_as_attack_libraries_use_it():
    study = train({"learner.name": "icarl", "backbone.name": "small_cnn"})
    model, images = arcl_tune.load_model(study), IMAGES.clone().requires_grad_()
    scores = model(images)
    loss = torch.nn.functional.cross_entropy(scores, torch.tensor(LABELS))
    (gradient,) = torch.autograd.grad(loss, images)
    assert gradient.view(len(images), -1).norm(dim=1).min() > 0
    torch.save(model, file := io.BytesIO())
    for twin in (copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert torch.equal(twin(IMAGES), scores)
        assert twin.to("meta").classifier(IMAGES.to("meta")).shape == scores.shape
    assert torch.equal(model(IMAGES.double()), scores)
    for wrong, cause in [(IMAGES * 255, "divide"), (IMAGES.byte(), "divide"), (IMAGES[0], "1 × 8")]:
        with pytest.raises(InputError, match=cause):
            model(wrong)
    with pytest.warns(UserWarning, match="normalises its own input"):
        model((IMAGES - 0.3) / 0.4)


def test_labels_from_one_are_named_with_a_warning(caplog):
    study = train({}, labels=DIGITS.target + 1)
    model, (row,) = arcl_tune.load_model(study), arcl_tune.status(study).rows
    assert model.class_names[::9] == ["1", "10"] and "not its label" in caplog.text
    assert accuracies(model, row, LABELS + 1) == recorded(row)


@pytest.fixture
def plugins():
    (file := Path("mine.py")).write_text(PLUGINS)
    return file


def test_a_plugins_classifier_is_loaded_with_its_state_until_it_is_edited(plugins):
    study = train({"learner.name": "mine:Biased"})
    Path("digits.npz").unlink()
    model, (row,) = arcl_tune.load_model(study), arcl_tune.status(study).rows
    assert accuracies(model, row) == recorded(row)
    assert model(IMAGES).exp().sum(dim=1).tolist() == approx([1] * len(IMAGES), abs=1e-5)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(model)
    plugins.write_text(PLUGINS.replace("+ self.bias).softmax", "- self.bias).softmax"))
    with pytest.raises(InputError, match=r"mine\.py changed"):
        arcl_tune.load_model(study)


def test_a_classifier_that_reads_the_exemplars_gets_the_real_ones(plugins):
    study = train({"learner.name": "mine:Kernel"})
    (row,) = arcl_tune.status(study).rows
    assert accuracies(arcl_tune.load_model(study), row) == recorded(row)

    Path("digits.npz").rename("moved.npz")
    with pytest.raises(InputError, match=r"digits\.npz does not exist.\n.*overrides="):
        arcl_tune.load_model(study)
    moved = arcl_tune.load_model(study, overrides={"data.path": "moved.npz"})
    assert accuracies(moved, row) == recorded(row)


def test_a_classifier_with_state_that_was_not_saved_is_noticed(plugins):
    with pytest.raises(InputError, match="outside its buffers"):
        arcl_tune.load_model(train({"learner.name": "mine:Hidden"}))
    study = train({"learner.name": "mine:Sharpened"}, name="same_predictions")
    with pytest.warns(UserWarning, match="other scores than the run stored"):
        arcl_tune.load_model(study)


def test_an_edit_to_a_defense_leaves_its_models_usable(plugins):
    study = train({"defense.name": "mine:Loss", "threat.train_steps": 1})
    scores = arcl_tune.load_model(study)(IMAGES)
    plugins.write_text(PLUGINS.replace("1.0 *", "2.0 *"))
    assert torch.equal(arcl_tune.load_model(study)(IMAGES), scores)


def test_the_run_is_the_best_trials_first_unless_another_is_named():
    study = train({}, seeds=(4, 2), grid={"train.lr": [1e-6, 0.1]})
    rows = {(row["trial"], row["seed"]): row for row in arcl_tune.status(study).rows}
    assert arcl_tune.status(study).best["trial"] == 1
    for given, run in [((), (1, 4)), ((0,), (0, 4)), ((None, np.int64(2)), (1, 2))]:
        assert accuracies(arcl_tune.load_model(study, *given), rows[run]) == recorded(rows[run])
    for given, cause in [((2,), "trials are 0 to 1"), ((1, 0), r"seed 0; it has seed 4 \(fin")]:
        with pytest.raises(InputError, match=cause):
            arcl_tune.load_model(study, *given)
    (study / rows[1, 4]["model"]).write_bytes(b"")
    with pytest.raises(InputError, match="is damaged"):
        arcl_tune.load_model(study)


@pytest.mark.parametrize("number", [1, 2])
def test_a_run_that_stored_no_scores_is_checked_on_its_images(number):
    stored = Path(__file__).with_name("stored") / f"format{number}" / "finished"
    study = Path(shutil.copytree(stored, "finished"))
    assert arcl_tune.load_model(study)(IMAGES).shape == (len(IMAGES), 10)
    file = study / arcl_tune.status(study).rows[0]["model"]
    state = torch.load(file)
    state["network"]["head.weight"] = state["network"]["head.weight"].flip(0)
    torch.save(state, file)
    with pytest.raises(InputError, match="where its run recorded"):
        arcl_tune.load_model(study)
