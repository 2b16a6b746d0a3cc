"""Load a stored run: its settings, its trained models, and the images that it was scored on.

torch is imported late, since `evaluate` loads the images in a process that never needs it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from arcl_tune.config import plugins
from arcl_tune.config.keys import Values, is_plugins_own, to_settings
from arcl_tune.config.rules import missing_switch
from arcl_tune.config.settings import Settings
from arcl_tune.config.spec import StudySpec
from arcl_tune.config.stored import as_trained
from arcl_tune.core.data.benchmark import Benchmark
from arcl_tune.errors import InputError
from arcl_tune.study.setup.inputs import Inputs, import_plugins, import_references
from arcl_tune.study.store.code import CodeOnDisk, is_core, known_code
from arcl_tune.study.store.folder import StudyFolder, weights_name
from arcl_tune.study.store.identity import DATA, WEIGHTS, plugins_of
from arcl_tune.study.store.records import RunRecord, TrialRecord
from arcl_tune.study.store.snapshot import Runs
from arcl_tune.study.store.tensors import load_trained_state

if TYPE_CHECKING:
    import torch

    from arcl_tune.core.deployment import DeployedClassifier
    from arcl_tune.core.trainer import Trainer


@dataclass(frozen=True)
class StoredRun:
    """One run in a study's folder. Loading it takes no lock and writes nothing."""

    folder: StudyFolder
    trial: TrialRecord
    run: RunRecord

    @property
    def path(self) -> Path:
        return self.folder.run_folder(self.trial, self.run.seed)

    @property
    def identity(self) -> str:
        """A name for this very training, which stays the same when the study is moved."""
        return f"{self.folder.read_study().id} {self.path.name} {self.run.finished_at}"

    def settings(self, pretrained: bool) -> Settings:
        """The run's settings, with the study's copy of its pretrained weights or with none."""
        digest = self.trial.digests.get(WEIGHTS) if pretrained else None
        weights = str(self.folder.weights_file(digest)) if digest else "none"
        # A run that was kept may have a setting that its plug-in has lost since.
        stored = self.run.settings
        lost = [k for k in stored if is_plugins_own(k, stored) and missing_switch(k, stored)]
        values = {key: value for key, value in stored.items() if key not in lost}
        return to_settings(values | {WEIGHTS: weights})

    def refuse_changed_plugins(self, disk: CodeOnDisk) -> None:
        """Raise an InputError if a plug-in is not what trained the run, unless it was kept.

        The core may differ, so that a stored model can still be used after an upgrade.
        """
        run = self.run
        if not (references := plugins_of(run.settings).values()):
            return
        for reference in references:
            plugins.load(reference)  # it may add to the path on which its modules are found
        known = known_code(self.folder.read_study(), self.trial, run, disk)
        changes = disk.changes(run.settings, known).items() - run.kept_with.items()
        if files := sorted(key for key, _ in changes if not is_core(key)):
            raise InputError(
                f"{', '.join(files)} changed after trial {self.trial.number}, seed {run.seed} of "
                f"{self.folder.path} was trained. Restore that code, or run the command that "
                "trained the study with --retrain or --keep-runs."
            )

    def load(
        self, benchmark: Benchmark, device: "torch.device", after_task: int | None = None
    ) -> "Trainer":
        """The trainer with the run's final model, or with the model kept after an earlier task."""
        from arcl_tune.core.trainer import Trainer

        self.refuse_changed_plugins(CodeOnDisk())
        trainer = Trainer(self.settings(pretrained=False), benchmark, self.run.seed, device)
        trainer.load_final_state(load_trained_state(self.path / weights_name(after_task)))
        return trainer

    def load_model(
        self, device: "torch.device | None" = None, moved: Values | None = None
    ) -> "DeployedClassifier":
        """The run's final classifier, by default on the CPU. `moved` may have a data.path."""
        import torch

        from arcl_tune.core import deployment

        run, device = self.run, device or torch.device("cpu")
        state = load_trained_state(self.path / weights_name())
        import_references(plugins_of(run.settings).values())
        # An edit to a method that only trains leaves the model alone, as its scores will show.
        if plugins_of(run.settings).keys() & {"learner.name", "backbone.name"}:
            self.refuse_changed_plugins(CodeOnDisk())
        settings = self.settings(pretrained=False)
        with plugins.calling(f"loading trial {self.trial.number}, seed {run.seed}"):
            if model := deployment.without_data(state, settings, run.seed, device):
                return model
            self.refuse_changed_plugins(CodeOnDisk())
            spec = self.folder.read_study().spec
            how = 'overrides={"data.path": PATH}'
            (benchmark,) = reload_data(spec, [(self.trial, run)], moved or {}, how).values()
            return deployment.with_data(state, settings, benchmark, run.seed, device)


def reload_data(
    spec: StudySpec, runs: Runs, moved: Values, option: str = "--set data.path=PATH"
) -> dict[str, Benchmark]:
    """The very images that the runs were trained on, by digest. `moved` may have a data.path."""
    inputs = Inputs()
    import_plugins(trial.settings for trial, _ in runs)
    for trial, _ in runs:
        values = as_trained(trial.settings, spec.split) | trial.restated(spec) | moved
        values = {key: value for key, value in values.items() if key.startswith("data.")}
        try:
            benchmark = inputs.load_data(values, spec.split)
        except InputError as error:
            path = values.get("data.path")
            cause = f"{path} does not exist." if path and not Path(path).exists() else error
            raise InputError(f"{cause}\nIf the data has moved, add {option}.") from None
        if benchmark.digest != trial.digests.get(DATA):
            raise InputError(
                f"the data is not what trial {trial.number} was trained and scored on; restore "
                f"the original data, or give its place with {option}"
            )
    return inputs.benchmarks
