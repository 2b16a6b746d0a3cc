"""Keep an experiment's logged models equal to the saved winners of its confirmation."""

import re
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from arcl_tune.config.keys import format_value
from arcl_tune.tracking.model_export import Winner
from arcl_tune.tracking.runs import KEY_TAG, every_page

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import LoggedModel


def log_winners(
    client: "MlflowClient", experiment_id: str, winners: Mapping[tuple[str, str], Winner]
) -> dict[str, str]:
    """Log each winner once, and delete our other models. Returns each winner's URI by its name.

    `winners` are keyed by the id of their MLflow run and their name.
    """
    logged = every_page(partial(client.search_logged_models, [experiment_id]))
    found = {(m.source_run_id, m.tags[KEY_TAG]): m for m in logged if KEY_TAG in m.tags}
    for key in found.keys() - winners.keys():
        client.delete_logged_model(found[key].model_id)
    uris = {}
    for (run_id, name), winner in winners.items():
        model = found.get((run_id, name)) or _create(client, experiment_id, run_id, winner)
        if model.status != "READY":
            _complete(client, model.model_id, run_id, winner)
        uris[name] = f"models:/{model.model_id}"
    return uris


def _create(
    client: "MlflowClient", experiment_id: str, run_id: str, winner: Winner
) -> "LoggedModel":
    values = winner.stored.trial.params | {"seed": winner.stored.run.seed}
    return client.create_logged_model(
        experiment_id,
        name=re.sub(r"""[/:.%"']""", "_", winner.name),
        source_run_id=run_id,
        tags={KEY_TAG: winner.name},
        params={key: format_value(value) for key, value in values.items()},
    )


def _complete(client: "MlflowClient", model_id: str, run_id: str, winner: Winner) -> None:
    from mlflow.entities import LoggedModelOutput

    client.log_model_artifacts(model_id, str(winner.path))
    outputs = client.get_run(run_id).outputs
    if not outputs or model_id not in (output.model_id for output in outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model_id, len(winner.stored.run.tasks))])
    client.finalize_logged_model(model_id, "READY")
