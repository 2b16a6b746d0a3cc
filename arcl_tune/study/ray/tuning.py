"""Ray Tune's view of a dispatcher: one Tune trial for each attempt at a run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from arcl_tune.study.ray import cluster
from arcl_tune.study.ray.code_watch import CodeWatch
from arcl_tune.study.ray.dispatcher import Dispatcher
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.store.records import RunId, RunRecord


class RecordSearcher(Searcher):
    """Hands runs to one Tuner. Their number is limited, as a Tuner keeps every trial."""

    def __init__(self, dispatcher: Dispatcher, code: CodeWatch, launch: Launch) -> None:
        super().__init__()
        self._dispatcher, self._code, self._launch = dispatcher, code, launch
        self._handed_out = 0
        self.runs: dict[str, RunId] = {}  # by Tune's trial

    def __getstate__(self) -> None:
        """Tune pickles its searcher for a snapshot that nothing reads."""

    def suggest(self, trial_id: str) -> Any:
        dispatcher = self._dispatcher
        dispatcher.look()  # while no trial is under way, Tune calls nothing else
        allowance = dispatcher.most_slots * self._launch.turns_per_tuner
        if dispatcher.is_exhausted or self._handed_out >= allowance:
            return Searcher.FINISHED
        if not (slot := dispatcher.free_slot()):
            return None
        if self._code.edited():
            dispatcher.wants_room = False
            return Searcher.FINISHED
        with self._launch.in_callers_folders():
            started = dispatcher.start_next(slot)
        if started is None:
            return None
        run, slot = started
        self.runs[trial_id] = run
        self._handed_out += 1
        return {"trial": run[0], "seed": run[1], "slot": slot._asdict()}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._dispatcher.begin(self.runs[trial_id], result.get("node"))

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if (run := self.runs.pop(trial_id, None)) is None:  # it was requeued
            return
        record = (result or {}).get("record")
        reported = RunRecord.model_validate_json(record) if record else None
        if reported:
            self._code.add(reported)
        self._dispatcher.end(run, reported)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing. Tune asks for a snapshot, but the study folder is the only state."""

    def restore(self, checkpoint_path: str) -> None:
        raise NotImplementedError("a study resumes from its folder, not from Tune's snapshot")


class RequeueingScheduler(FIFOScheduler):
    """Withdraws the trials that wait for a lost or busy node. Tune would wait for ever."""

    def __init__(self, dispatcher: Dispatcher, searcher: RecordSearcher) -> None:
        super().__init__()
        self._dispatcher, self._runs = dispatcher, searcher.runs

    def __getstate__(self) -> None:
        """Tune pickles its scheduler for a snapshot that nothing reads."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        self._dispatcher.look()
        for trial in list(tune_controller.get_live_trials()):
            if (run := self._runs.get(trial.trial_id)) is None:
                continue
            if trial.status != Trial.PENDING:
                self._dispatcher.begin(run)
            elif self._dispatcher.needs_new_slot(run):
                self._dispatcher.requeue(self._runs.pop(trial.trial_id))
                tune_controller.stop_trial(trial)
                # Tune leaves this out, and would keep an idle worker for the stopped trial.
                if trial in tune_controller._staged_trials:
                    tune_controller._unstage_trial_with_resources(trial)
        return super().choose_trial_to_run(tune_controller)


def run_tuner(
    trainable: Callable[..., Any],
    dispatcher: Dispatcher,
    searcher: RecordSearcher,
    scratch: Path,
    callback: tune.Callback,
    reuse_actors: bool,
) -> None:
    """Run one Tuner until its searcher has no more runs for it."""
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = "1000000"  # the dispatcher counts the free slots
    tune.Tuner(
        tune.with_resources(trainable, _resources_of),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=RequeueingScheduler(dispatcher, searcher),
            num_samples=-1,
            reuse_actors=reuse_actors,
        ),
        run_config=tune.RunConfig(storage_path=str(scratch), verbose=0, callbacks=[callback]),
    ).fit()


def _resources_of(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    slot = config["slot"]
    bundle, selector = {"CPU": slot["cpus"], "GPU": slot["gpus"]}, cluster.among(slot["nodes"])
    return tune.PlacementGroupFactory([bundle], bundle_label_selector=[selector])
