"""`diagnose` on small studies that are trained in this process."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from pytest import approx

from arcl_tune.analysis import ranking
from arcl_tune.analysis.report.blocks import Plot, Table
from arcl_tune.analysis.report.sections.diagnostics import blocks
from arcl_tune.api.diagnose import runs_to_diagnose
from arcl_tune.config.study_file import Options, load_sweep
from arcl_tune.core.diagnostics import flatness, smoothness
from arcl_tune.errors import InputError, StudyError
from arcl_tune.study.runs import analyses
from arcl_tune.study.runs.load import StoredRun
from arcl_tune.study.runs.train import TrainRunner
from arcl_tune.study.setup.inputs import load_inputs
from arcl_tune.study.setup.resume import open_study
from arcl_tune.study.store.diagnosis import Diagnosis
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.lease import RunLease
from arcl_tune.study.store.locks import claimed
from tests.study.helpers import CPU, cli, diagnose_without_report, edit_json

pytestmark = pytest.mark.usefixtures("unmirrored")

FAST = {
    "data.train_per_class": 8,
    "data.eval_per_class": 2,
    "data.tasks": 2,
    "train.epochs": 2,
    "train.batch_size": 8,
    "train.precision": "float32",
    "threat.train_steps": 1,
}
RECORDING = {"record.head_gradients": True, "record.task_weights": True}
JOINT = {"learner.name": "joint"}
VARIANTS = {
    "ER": {"buffer.size": 30} | RECORDING,
    "LiDER": {"buffer.size": 30, "lider.enabled": True},
    "joint": JOINT,
}


@pytest.fixture(autouse=True)
def fewer_draws(monkeypatch):
    for name, value in {"HESSIAN_PROBES": 2, "NOISE_DRAWS": 1, "SURFACE_STEPS": 3}.items():
        monkeypatch.setattr(analyses, name, value)
    monkeypatch.setattr(smoothness, "PERTURBATIONS", 2)


def sweep(path, variants, seeds=(0,), fixed=FAST):
    """Trains what is left of it."""
    content = {"name": path.name, "fixed": fixed, "variants": variants, "seeds": list(seeds)}
    spec = load_sweep(content | {"checkpoint_minutes": 0}, Options())
    folder, inputs = StudyFolder(path), load_inputs(spec)
    with claimed(folder):
        open_study(folder, spec, inputs)
        study = folder.read_study()
        for number, cell in enumerate(spec.cells()):
            folder.write_trial(study.new_trial(number, cell.params, cell.variant))
            for seed in seeds:
                run = TrainRunner(folder, folder.read_trial(number), seed).execute(
                    inputs.benchmarks, CPU, {"commit": "c"}
                )
                assert run.status == "finished", run.traceback
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("original") / "study", VARIANTS, seeds=(0, 1))


@pytest.fixture
def study(original, tmp_path):
    return StudyFolder(shutil.copytree(original.path, tmp_path / "study"))


def diagnose(folder, trials=(0,), seeds=(0,), **options):
    return diagnose_without_report(folder.path, trials=trials, seeds=seeds, **options)


def run_folder(folder, trial=0, seed=0):
    return folder.run_folder(folder.read_trial(trial), seed)


def found(folder, trial=0, seed=0):
    return folder.read(run_folder(folder, trial, seed) / "diagnosis.json", Diagnosis)


def rebuilt(folder, trial=0, after_task=None):
    cell = folder.snapshot().trials[trial]
    (benchmark,) = load_inputs(folder.read_study().spec).benchmarks.values()
    return StoredRun(folder, cell.record, cell.runs[0]).load(benchmark, CPU, after_task)


def prose(folder):
    return " ".join(b for b in blocks(folder, folder.snapshot()) if isinstance(b, str))


def test_the_command_takes_a_sweep_from_its_runs_to_its_page(study):
    assert not list(blocks(study, study.snapshot()))
    done = cli("diagnose", study.path, "--trial=0", "--trial=1", "--reference", study.path)
    page = study.path / "report" / "index.html"
    assert (done.exit_code, done.stdout) == (0, f"{page}\n") and "Hessian trace" in page.read_text()
    er, lider = found(study, 0, 1), found(study, 1, 1)
    assert er.cosine.reference_seed == 1 and len(er.cosine.by_task) == 2
    assert er.head_gradients.tasks == [0, 0.5, 1, 1.5]
    assert [[s.after_task for s in d.surfaces.stages] for d in (er, lider)] == [[1, 2], [2]]
    assert er.lipschitz.targets is None and len(lider.lipschitz.targets) == 1
    assert (
        "For trial 1, there is no result, since head gradients are measured during training"
        in prose(study)
    )
    assert "record.head_gradients" in prose(study) and "record.task_weights" in prose(study)

    made = list(blocks(study, study.snapshot()))
    table, settings = (block for block in made if isinstance(block, Table))
    assert "lider.enabled true vs false" in settings.rows[0][1]
    cell = next(row for row in table.rows if row[0] == "Hessian trace")[1]
    traces = [found(study, 0, seed).hessian.trace for seed in (0, 1)]
    assert (cell.mean, cell.sd) == approx((np.mean(traces), np.std(traces, ddof=1)))
    plots = {block.name for block in made if isinstance(block, Plot)}
    assert plots <= {path.stem for path in page.parent.glob("figures/*.png")}
    kinds = ("head_gradients", "cosine", "surfaces", "weight_noise", "lipschitz")
    assert plots >= {f"diagnostics_{kind}" for kind in kinds}


def test_the_section_needs_no_torch():
    code = "import sys, arcl_tune.analysis.report.sections.diagnostics; print(*sys.modules)"
    root = Path(__file__).parents[2]
    modules = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=root).split()
    assert "matplotlib" in modules and "torch" not in modules


def test_the_default_is_the_baseline_and_the_best(study):
    snapshot = study.snapshot()
    for run in snapshot.trials[1].runs:
        run.metrics = dict.fromkeys(run.metrics, 100.0)
    assert ranking.ranked(snapshot.trials, snapshot.study.spec.objectives)[0].record.number == 1
    chosen = [(trial.number, run.seed) for trial, run in runs_to_diagnose(snapshot, None, None)]
    assert chosen == [(0, 0), (0, 1), (1, 0), (1, 1)]
    snapshot.trials[0].runs[0].status = "diverged"
    assert [run.seed for _, run in runs_to_diagnose(snapshot, [0, 0], None)] == [1]
    with pytest.raises(InputError, match="seed 0: diverged"):
        runs_to_diagnose(snapshot, [0], [0, 1])


def test_a_rerun_repeats_only_what_failed_or_has_another_reference(study, monkeypatch):
    calls, real = [], flatness.trace_estimates

    def failing_once(*arguments):
        calls.append(None)
        if len(calls) == 1:
            raise MemoryError("no room")
        return real(*arguments)

    monkeypatch.setattr(flatness, "trace_estimates", failing_once)
    with pytest.raises(StudyError, match="Hessian trace: MemoryError: no room"):
        diagnose(study, reference=study.path)
    first = found(study)
    assert first.lipschitz and "no room" in prose(study)
    diagnose(study)
    assert found(study).hessian and found(study).cosine == first.cosine and not found(study).errors
    for same in (None, study.path, run_folder(study, 2, 0)):
        assert diagnose(study, reference=same) == ["Already diagnosed: trial 0, seed 0"]
    diagnose(study, reference=run_folder(study, 2, 1))
    assert found(study).cosine.by_task != first.cosine.by_task and len(calls) == 2
    assert "on seed 1" in prose(study)

    edit_json(
        run_folder(study) / "run.json", lambda r: r.update(finished_at="2001-01-01T00:00:00Z")
    )
    assert not prose(study)  # it was trained again
    diagnose(study)
    assert len(calls) == 3


def test_the_same_function_in_another_class_order_has_a_cosine_of_one(study, tmp_path):
    other = sweep(tmp_path / "other", {"joint": JOINT | {"data.class_order": "seed"}})
    order = [int(name) for name in other.snapshot().trials[0].runs[0].class_order]
    assert order != sorted(order)
    file = run_folder(other) / "final.pt"
    network = torch.load(run_folder(study) / "final.pt")["network"]
    network |= {name: network[name][order] for name in ("head.weight", "head.bias")}
    torch.save(torch.load(file) | {"network": network}, file)
    diagnose(study, reference=other.path)
    assert found(study).cosine.by_task == approx([1, 1], abs=1e-4)


def test_a_planted_buffer_has_the_auc_that_counting_pairs_gives(study, monkeypatch):
    trainer = rebuilt(study)
    rows = trainer.learner.run.images.rows_of(range(5))
    members = rows[::3]
    trainer.memory.buffer.keep(np.arange(0))
    trainer.memory.append(np.concatenate([members, members[:2]]))
    torch.save(trainer.final_state(), run_folder(study) / "final.pt")

    def planted(model, batch, *_):
        return torch.from_numpy(batch.rows + 20.5 * np.isin(batch.rows, members))

    monkeypatch.setattr(smoothness, "membership_scores", planted)
    assert cli("diagnose", study.path, "--trial=0", "--seeds=0", "--device=cpu").exit_code == 0
    assert [file.parent for file in study.path.glob("runs/*/diagnosis.json")] == [run_folder(study)]
    wins = members[:, None] + 20.5 > np.setdiff1d(rows, members)
    assert found(study).guessing.auc == approx(wins.mean()) and 0.6 < wins.mean() < 0.95
    assert found(study).guessing.members == len(members)


def test_task_weights_are_the_models_that_were_scored(study):
    trainer = rebuilt(study, after_task=1)
    batch = trainer.scored.batch(trainer.scored.rows_of(range(5)))
    correct = trainer.network(batch.images)[:, :5].argmax(dim=1) == batch.labels
    recorded = study.snapshot().trials[0].runs[0].tasks[0].accuracies["class_il/clean"]
    assert [100 * correct.float().mean().item()] == approx(recorded)
    assert not torch.equal(trainer.network.head.weight, rebuilt(study).network.head.weight)
    assert not list(run_folder(study, 1).glob("task*.pt"))


@pytest.mark.parametrize("lost", ["task1.pt", "checkpoint.pt"])
def test_recording_survives_a_kill_at_a_tasks_end(original, tmp_path, monkeypatch, lost):
    save = RunLease.save

    def dying(self, name, state):
        if name == lost and state["results"]:
            raise KeyboardInterrupt
        save(self, name, state)

    variants = {"ER": VARIANTS["ER"]}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunLease, "save", dying)
        sweep(tmp_path / "killed", variants)
    resumed = sweep(tmp_path / "killed", variants)
    for name in ("task1.pt", "final.pt"):
        ours, theirs = (torch.load(run_folder(folder) / name) for folder in (resumed, original))
        assert ours["head_gradients"] == theirs["head_gradients"]
        assert all(map(torch.equal, ours["network"].values(), theirs["network"].values()))


def test_recording_does_not_change_a_run(original, tmp_path):
    plain = sweep(tmp_path / "plain", {"ER": {"buffer.size": 30}})
    ours, theirs = (torch.load(run_folder(folder) / "final.pt") for folder in (plain, original))
    assert ours["results"] == theirs["results"]
    assert all(map(torch.equal, ours["network"].values(), theirs["network"].values()))


def test_other_learners_are_analysed_or_say_why_not(tmp_path):
    names = ("icarl", "xder_rpc", "sgd", "joint")
    variants = {name: {"learner.name": name} for name in names}
    variants["icarl"]["buffer.size"] = variants["xder_rpc"]["buffer.size"] = 20
    fixed = FAST | {"record.head_gradients": True, "data.train_per_class": 6, "train.epochs": 1}
    folder = sweep(tmp_path / "learners", variants, fixed=fixed)
    diagnose(folder, trials=range(4), reference=folder.path)
    reasons = [sorted(found(folder, trial).not_applicable) for trial in range(4)]
    assert reasons == [[], [], ["guessing"], ["cosine", "guessing"]]
    assert not any(found(folder, trial).pending for trial in range(4))
    for words in ("trial 1, the norm is not split", "keeps no exemplars", "has no exemplars"):
        assert words in prose(folder)

    icarl = rebuilt(folder)  # its accuracy is the nearest mean's
    batch, buffer = icarl.learner.run.images.batch(np.arange(60)), icarl.memory.buffer
    features = icarl.network.features(batch.images)
    means = torch.stack([features[buffer.rows[buffer.labels == c]].mean(0) for c in range(10)])
    correct = torch.cdist(features, means).argmin(dim=1) == batch.labels
    assert found(folder).weight_noise.accuracy[0] == approx(100 * correct.float().mean().item())


def test_a_run_without_the_record_settings(study):
    def forget(content):
        content["settings"] = {k: v for k, v in content["settings"].items() if "record." not in k}

    edit_json(study.path / "trials" / "0001.json", forget)
    edit_json(run_folder(study, 1) / "run.json", forget)
    diagnose(study, trials=[1])
    assert found(study, 1).not_applicable.keys() == {"head_gradients"}
    assert found(study, 1).hessian and "--reference" in prose(study)


def test_bad_input_is_named_before_anything_is_written(study, tmp_path):
    fewer = sweep(tmp_path / "fewer", {"joint": JOINT}, fixed=FAST | {"data.eval_per_class": 1})
    twins = sweep(tmp_path / "twins", {"a": JOINT, "b": JOINT | {"train.lr": 0.01}})
    for options, cause in [
        ({"trials": [3]}, "no trial 3; its trials are 0 to 2"),
        ({"trials": [-1]}, "no trial -1"),
        ({"seeds": [5]}, "no seed 5"),
        ({"reference": tmp_path / "absent"}, "--reference: .* is not a study folder"),
        ({"reference": run_folder(study, 1)}, "no run of learner joint, only of er"),
        ({"reference": fewer.path}, "its data.eval_per_class is 1, against 2"),
        ({"reference": twins.path}, "several joint trials"),
        ({"overrides": {"train.lr": 1}}, "only data.path may change"),
    ]:
        with pytest.raises(InputError, match=cause):
            diagnose(study, **options)
    (run_folder(study) / "final.pt").write_bytes(b"torn")
    with pytest.raises(InputError, match=r"final\.pt is damaged"):
        diagnose(study)
    assert not list(study.path.glob("runs/*/diagnosis.json"))

    (run_folder(study) / "diagnosis.json").write_text("{")
    with pytest.raises(InputError, match=r"diagnosis\.json is damaged"):
        diagnose(study)
    assert "diagnosis.json is damaged" in prose(study)
