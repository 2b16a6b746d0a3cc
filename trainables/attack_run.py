"""Attack one trained run."""

from typing import Any

from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.folder import StudyFolder
from trainables import worker


def attack_run(config: dict[str, int], launch: Launch) -> dict[str, Any]:
    from arcl_tune.study.runs.attack import AttackRunner

    assert launch.attack
    launch.enter_callers_folders()
    folder = StudyFolder(launch.study_path)
    runner = AttackRunner(folder, folder.read_trial(config["trial"]), config["seed"], launch.attack)
    run = runner.execute(launch.benchmarks, worker.assigned_device(), worker.versions(launch))
    return worker.final_report(run)
