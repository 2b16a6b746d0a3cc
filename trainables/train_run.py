"""Train one run."""

from typing import Any

from ray import tune

from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.folder import StudyFolder
from trainables import worker


def train_run(config: dict[str, int], launch: Launch) -> dict[str, Any]:
    from arcl_tune.study.runs.train import TrainRunner

    launch.enter_callers_folders()
    folder = StudyFolder(launch.study_path)
    run = TrainRunner(folder, folder.read_trial(config["trial"]), config["seed"]).execute(
        launch.benchmarks,
        worker.assigned_device(),
        worker.versions(launch),
        on_task_end=lambda run: tune.report(worker.progress_report(run)),
    )
    return worker.final_report(run)
