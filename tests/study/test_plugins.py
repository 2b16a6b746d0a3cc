"""A user's own code, starting from the manual's example."""

import json
import re
import sys
from pathlib import Path

import pytest
import torch

import arcl_tune
from arcl_tune.analysis.health import run_findings
from arcl_tune.core import probe
from arcl_tune.errors import InputError
from tests.study.helpers import UNDEFENDED, Bench, cli, without_ray

pytestmark = pytest.mark.usefixtures("unmirrored")

MANUAL = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()
EXAMPLE, STUDY_FILE = (
    re.search(f"```{kind}\n(.*?)```", MANUAL, re.S)[1] for kind in ("python", "yaml")
)
MORE = """
class Maps(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3)

    def forward(self, images):
        first = self.first(images)
        second = self.second(first.relu())
        return second.view(len(images), -1), [first, second]

def unpooled(shape):
    return nn.Conv2d(1, 4, 3)

def raises(*arguments):
    raise KeyError("oops")

class Unfinished(Learner):
    pass

class Normed(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.frozen = nn.BatchNorm2d(1).eval()
        self.rest = nn.Sequential(nn.Flatten(), nn.Linear(64, 20), nn.BatchNorm1d(20), nn.Dropout())

    def forward(self, images):
        self.kept = self.rest(self.frozen(images))
        return self.kept

class Deploys(WeightedReplay):
    def classifier(self):
        from arcl_tune.plugin import Classifier
        return Classifier(self.run.network)

class Bypasses(Learner):
    def step(self, stream):
        return Step(nn.functional.cross_entropy(self.run.network(stream.images), stream.labels))

class Grows(WeightedReplay):
    def end_task(self):
        self.teacher = nn.Linear(1, 1)

class Rounds(Maps):
    def forward(self, images):
        return super().forward((images * 64).round() / 64)

class Random(Maps):
    def forward(self, images):
        return super().forward(nn.functional.dropout(images, 0.5))

class DeploysRounding(WeightedReplay):
    def classifier(self):
        from arcl_tune.plugin import Classifier
        return Classifier(lambda images: self.run.network((images * 255).round() / 255))

class Faulty(Learner):
    def step(self, stream):
        return Step(self.run.supervise(stream).loss)
"""
QUICK = UNDEFENDED | {"train.epochs": 1}


@pytest.fixture(autouse=True)
def write(monkeypatch):
    """Writes mine.py, and forgets it as a new process would."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(code):
        Path("mine.py").write_text(code)
        sys.modules.pop("mine", None)

    write(EXAMPLE + MORE)
    yield write
    sys.modules.pop("mine", None)


def train(values, **options):
    return arcl_tune.train(overrides=QUICK | values, progress=False, **options)


def test_the_manuals_example_runs(write):
    write(EXAMPLE)
    Path("mine.yaml").write_text(STUDY_FILE)
    with without_ray():
        done = cli("search", "mine.yaml", "--seeds", "0", "--set", "train.epochs=3", "--no-report")
    assert done.exit_code == 0, done.output
    write("raise SystemExit('reading a study must not run its code')")
    assert cli("report", "studies/mine").exit_code == 0
    rows = json.loads(cli("export", "studies/mine").stdout)
    faa = {
        row["params"]["learner.w_replay"]: row["metrics"]["val/class_il/clean_faa"] for row in rows
    }
    assert faa[0] + 10 < faa[1] and rows[0]["class_order"] == list("012345")


def test_a_plugged_learner_that_restates_er_gives_ers_result():
    ours = train({"learner.name": "mine:WeightedReplay", "learner.w_replay": "2/2"})
    built_in = train({"learner.reduction": "sum"})
    assert ours.rows[0]["matrices"] == built_in.rows[0]["matrices"]
    assert ours.rows[0]["settings"]["learner.w_replay"] == 1


def test_lider_and_per_example_gradients_take_a_plugged_backbone():
    values = {"backbone.name": "mine:Maps", "learner.name": "gss", "ewc.enabled": True}
    off, on = (train(values | {"lider.enabled": enabled}) for enabled in (False, True))
    assert off.is_complete and on.is_complete
    losses = [results.snapshot.trials[0].runs[0].tasks[-1].loss for results in (off, on)]
    assert losses[0] != losses[1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"backbone.name": "mine:mlp", "lider.enabled": True}, "lider compares feature maps"),
        ({"backbone.name": "mine:Rounds"}, "mine:Rounds has an input gradient of zero"),
        ({"backbone.name": "mine:Random"}, "mine:Random is random in eval mode"),
        ({"backbone.name": "mine:unpooled"}, "must return N × D features"),
        ({"backbone.name": "mine:raises"}, r"failed at .*mine\.py:\d+: KeyError: 'oops'"),
        ({"backbone.name": "mine:mpl"}, r"--set: backbone.name: .*mine\.py.* has no function"),
        ({"backbone.name": "mine.py:mlp"}, "write models:Net"),
        ({"backbone.name": "yours:mlp"}, "No module named 'yours'"),
        ({"backbone.name": "__main__:mlp"}, "a module of its own"),
        ({"backbone.name": "resnet81"}, "did you mean resnet18"),
        ({"learner.name": "mine:mlp"}, "must be a subclass of arcl_tune.plugin.Learner"),
        ({"learner.name": "mine:Unfinished"}, "abstract.*step"),
        ({"learner.name": "mine:WeightedReplay", "learner.w_repaly": 1}, "mean learner.w_replay"),
        ({"learner.name": "mine:WeightedReplay", "learner.margin": 1}, "learner.name: xder or"),
        ({"data.name": "mine:raises"}, "KeyError: 'oops'"),
        ({"data.name": "mine:Unfinished"}, "calling mine:Unfinished"),
        ({"data.name": "mine:small_digits", "data.tasks": 5}, "6 classes do not divide into 5"),
        (
            {
                "data.name": "mine:small_digits",
                "data.tasks": 3,
                "learner.name": "icarl",
                "buffer.size": 5,
            },
            "must be at least 6",
        ),
    ],
)
def test_a_faulty_plugin_is_refused_before_anything_is_written(values, cause):
    with pytest.raises(InputError, match=cause):
        train(values)
    assert not Path("studies").exists()


def test_a_backbone_with_batch_norm_and_dropout_is_scored_in_eval_mode_whoever_deploys_it():
    values = {"backbone.name": "mine:Normed", "train.batch_size": 59}  # leaves a batch of one
    usual, own = (
        train(values | {"learner.name": f"mine:{n}"}) for n in ("WeightedReplay", "Deploys")
    )
    assert usual.is_complete and usual.rows[0]["matrices"] == own.rows[0]["matrices"]
    state = torch.load(next(own.path.glob("runs/*/final.pt")))["network"]
    assert state["backbone.module.frozen.num_batches_tracked"] == 0


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"learner.name": "mine:Bypasses", "defense.name": "trades"}, "ignores defense.name"),
        ({"learner.name": "mine:Bypasses", "aflc.enabled": True}, "ignores aflc"),
        ({"learner.name": "mine:Bypasses", "raer.enabled": True}, "ignores raer"),
        ({"learner.name": "mine:Grows"}, "added or reshaped teacher.bias"),
    ],
)
def test_a_learner_that_breaks_the_contract_gets_no_result(values, cause):
    (row,) = train(values).rows
    assert row["status"] == "failed" and cause in row["error"] and not row["matrices"]


@pytest.mark.parametrize(
    ("backbone", "cause"), [("Rounds", "input gradient of zero"), ("Random", "random in eval mode")]
)
def test_a_stored_run_whose_backbone_fails_the_probe_names_the_cause(backbone, cause, tmp_path):
    fixed = QUICK | {"backbone.name": f"mine:{backbone}", "threat.eps": 0}
    with pytest.MonkeyPatch.context() as unprobed:
        for check in ("check_backbone", "check_classifier", "check_frozen_copy"):
            unprobed.setattr(probe, check, lambda *arguments: None)
        study = {"fixed": fixed, "space": {"train.lr": [0.1]}, "seeds": [0]}
        bench = Bench(tmp_path, study, points=[{"train.lr": 0.1}])
        assert bench.run().status == "finished"
    assert cause in bench.attack("pgd").attack_errors["pgd"]
    with pytest.raises(InputError, match=cause):
        arcl_tune.diagnose(bench.folder.path, progress=False)


def test_images_without_a_gradient_are_a_health_finding(tmp_path):
    fixed = QUICK | {"learner.name": "mine:DeploysRounding"}
    study = {"fixed": fixed | {"data.eval_per_class": 2}, "space": {"train.lr": [0.1]}}
    bench = Bench(tmp_path, study, points=[{"train.lr": 0.1}])
    run = bench.run()
    stalls = run.tasks[-1].stalled["task_il"]
    assert stalls.robust == round(run.metrics["val/task_il/robust_faa"] / 5) < stalls.images
    details = [text for kind, text in run_findings(run) if kind == "images without a gradient"]
    assert any(f"task_il: PGD-20 had no gradient on {stalls.images} " in text for text in details)
    warning = f"task_il: PGD-20 has no gradient on {stalls.images} of pgd's 20 images"
    assert warning in bench.attack("pgd").attacks["pgd"].warnings


def test_code_may_be_mended_but_not_changed_once_it_has_results(write):
    values = {"learner.name": "mine:Faulty"}
    assert "no attribute 'loss'" in train(values, name="s").rows[0]["error"]
    mended = EXAMPLE + MORE.replace(".loss)", ".losses.mean())")
    write(mended)
    assert train(values, name="s").is_complete
    unnamed = train(values).path
    write(f"# a comment\n{mended}")
    assert train(values, name="s").is_complete and train(values).path == unnamed
    write(mended.replace(".losses.mean())", ".losses.sum())"))
    with pytest.raises(InputError, match=r"trained 1 run:\n  mine\.py"):
        train(values, name="s")
    assert train(values).path != unnamed


def test_a_worker_does_not_train_code_that_was_edited_after_the_launch(write, tmp_path):
    study = {"fixed": QUICK | {"backbone.name": "mine:mlp"}, "space": {"train.lr": [0.1]}}
    bench = Bench(tmp_path, study, points=[{"train.lr": 0.1}])
    write(EXAMPLE.replace("100", "200"))
    assert "mine.py changed after the command had started" in bench.run().error
