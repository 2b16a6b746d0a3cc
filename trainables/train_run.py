"""Train one run."""

from typing import Any

from ray import tune

from arcl_tune.study.folder import StudyFolder
from arcl_tune.study.launch import Launch
from trainables import worker


def train_run(config: dict[str, int], launch: Launch) -> dict[str, Any]:
    from arcl_tune.study.runner import Runner

    launch.enter_callers_folders()
    folder = StudyFolder(launch.study_path)
    run = Runner(folder, folder.read_trial(config["trial"]), config["seed"]).execute(
        launch.benchmarks,
        worker.assigned_device(),
        worker.versions(launch),
        on_task_end=lambda run: tune.report(worker.progress_report(run)),
    )
    return worker.final_report(run)
