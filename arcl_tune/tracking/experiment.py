"""A study's MLflow experiment: its name, its saved view and its description."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from arcl_tune.study.store.records import StudyRecord
from arcl_tune.tracking import notes, view
from arcl_tune.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment as MlflowExperiment

STUDY_TAG = "arcl.study"
TRAIN = "train"  # the name of the experiment that all runs of `train` share, and its study's id
_BASIS_TAG = "mlflow.arcl.basis"


@dataclass(frozen=True)
class Experiment:
    """An experiment that exists in the store."""

    id: str
    name: str
    is_shared: bool  # by the runs of `train`

    @property
    def page(self) -> str:
        """The address of its saved view, within MLflow's interface."""
        query = f"viewStateShareKey={view.VIEW}&workflowType=machine_learning"
        return f"#/experiments/{self.id}/runs?{query}"

    def basis(self, client: "MlflowClient") -> str:
        """What `describe` was last told that its text rests on."""
        return client.get_experiment(self.id).tags.get(_BASIS_TAG, "")

    def describe(self, client: "MlflowClient", text: str, basis: str) -> None:
        """Replace our part of the description."""
        tags = client.get_experiment(self.id).tags
        new = notes.with_own_text(tags, text) | {_BASIS_TAG: basis}
        # Tags are written one by one. After any of these writes, we know which lines are ours.
        both = f"{tags.get(notes.OWN_LINES_TAG, '')} {new[notes.OWN_LINES_TAG]}"
        steps = [(_BASIS_TAG, "none"), (notes.OWN_LINES_TAG, both)]
        steps += [(name, new[name]) for name in (notes.NOTE_TAG, notes.OWN_LINES_TAG, _BASIS_TAG)]
        for name, value in steps:
            client.set_experiment_tag(self.id, name, value)


def open_experiment(
    client: "MlflowClient", store: Store, folder_name: str, study: StudyRecord
) -> Experiment:
    """Find or create the study's experiment, and bring its view up to date."""
    # A run of `train` stays in an experiment of its own, since MLflow cannot move runs.
    is_shared = study.spec.kind == "train" and not _has_own(client, store, folder_name, study.id)
    owner = TRAIN if is_shared else study.id
    name = _name(client, store, TRAIN if is_shared else folder_name, owner)
    found = _find_or_create(client, store, name, owner)
    earlier = found.tags.get(view.VIEW_TAG)
    saved = view.train_view(study.spec, earlier) if is_shared else view.study_view(study)
    if saved != earlier:
        client.set_experiment_tag(found.experiment_id, view.VIEW_TAG, saved)
    return Experiment(found.experiment_id, name, is_shared)


def _has_own(client: "MlflowClient", store: Store, folder_name: str, owner: str) -> bool:
    found = client.get_experiment_by_name(_name(client, store, folder_name, owner))
    return bool(found and found.lifecycle_stage != "deleted" and _mirrors(found, store, owner))


def _name(client: "MlflowClient", store: Store, wanted: str, owner: str) -> str:
    """The wanted name, unless another has it who may still be using it."""
    name = store.prefix + wanted
    if holder := client.get_experiment_by_name(name):
        other = holder.tags.get(STUDY_TAG)
        if other != owner and (store.users_uri or TRAIN in (owner, other)):
            return f"{name} ({owner[:8]})"
    return name


def _mirrors(found: "MlflowExperiment", store: Store, owner: str) -> bool:
    """False if its folder has been replaced or moved since. Artifact paths cannot follow."""
    return bool(store.users_uri) or found.artifact_location == store.artifact_location(owner)


def _find_or_create(
    client: "MlflowClient", store: Store, name: str, owner: str
) -> "MlflowExperiment":
    from mlflow.exceptions import MlflowException

    if found := client.get_experiment_by_name(name):
        if found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
        if _mirrors(found, store, owner):
            return found
        client.rename_experiment(found.experiment_id, f"{name} (earlier, {found.experiment_id})")
    tags = {STUDY_TAG: owner, "mlflow.experimentKind": "custom_model_development"}
    try:
        created = client.create_experiment(name, store.artifact_location(owner), tags)
    except MlflowException:
        found = client.get_experiment_by_name(name)  # another `train` may have been quicker
        if not found or found.tags.get(STUDY_TAG) != owner:
            raise
        return found
    return client.get_experiment(created)
