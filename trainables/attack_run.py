"""Attack one trained run."""

from typing import Any

from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.launch import Launch
from trainables import worker


def attack_run(config: dict[str, int], launch: Launch) -> dict[str, Any]:
    from arcl_tune.study.attack_runner import AttackRunner

    assert launch.attack
    launch.enter_callers_folders()
    folder = StudyFolder(launch.study_path)
    runner = AttackRunner(folder, folder.read_trial(config["trial"]), config["seed"], launch.attack)
    run = runner.execute(launch.benchmarks, worker.assigned_device(), worker.versions(launch))
    return worker.final_report(run)
