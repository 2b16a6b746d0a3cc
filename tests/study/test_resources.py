"""--cpus and --gpus: what the runs get, and what the study stores."""

import pytest

import arcl_tune
from arcl_tune.config.spec import Resources
from arcl_tune.study.runs.attack import AttackRunner
from arcl_tune.study.store.folder import StudyFolder
from tests.core.helpers import evaluation_steps
from tests.study.helpers import CPU, SMALL, cli, without_ray, write_study_file

pytestmark = pytest.mark.usefixtures("unmirrored")


def test_the_options_reach_each_commands_runs_and_an_attack_stores_none(tmp_path, monkeypatch):
    def attack(launch, listener):
        runner = AttackRunner(folder, folder.read_trial(0), 0, launch.attack)
        runner.execute(launch.benchmarks, CPU, {})

    monkeypatch.setattr("arcl_tune.api.evaluate.run_on_ray", attack)
    study = {"fixed": SMALL, "grid": {"train.lr": [0.1]}, "seeds": [0], "resources": {"gpus": 0.5}}
    file, folder = write_study_file(tmp_path / "s.yaml", study), StudyFolder("studies/s")
    with without_ray(), evaluation_steps(1):
        cli("sweep", file, "--cpus=2", "--no-report")
        cli("evaluate", folder.path, "--steps=1", "--cpus=1", "--no-report")
        cli("confirm", folder.path, "--seeds=7", "--gpus=0", "--no-report")
    ((_, run),) = folder.snapshot().runs
    assert run.environments[0]["threads"] == "2"
    assert [done.environment["threads"] for done in run.every_attack.values()] == ["1"]
    assert folder.read_study().spec.resources == Resources(cpus=2, gpus=0.5)
    confirmed = arcl_tune.status("studies/s-confirm").snapshot.study.spec
    assert confirmed.resources == Resources(cpus=2, gpus=0)
