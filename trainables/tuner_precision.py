"""One choice of `train.precision: auto` for all trials of a `ray.tune.Tuner`."""

import uuid
from collections.abc import Callable
from contextlib import suppress

import ray
from ray import tune
from ray.experimental.internal_kv import _internal_kv_get, _internal_kv_put

from arcl_tune.config.precision import PrecisionEvidence


def first_in_the_tuner(measure: Callable[[], PrecisionEvidence]) -> PrecisionEvidence:
    """The evidence of the first trial that had any, which may be this trial's own.

    Ray's key-value store decides between trials that measure at once. A file in the experiment's
    folder keeps the outcome for `Tuner.restore`.
    """
    if not ray.is_initialized() or not (storage := tune.get_context().get_storage()):
        return measure()
    files, path = storage.storage_filesystem, f"{storage.experiment_fs_path}/precision.json"
    with suppress(FileNotFoundError), files.open_input_stream(path) as stream:
        return PrecisionEvidence.model_validate_json(stream.read())
    key = f"arcl-tune {ray.get_runtime_context().get_job_id()} {path}"
    _internal_kv_put(key, measure().model_dump_json(), overwrite=False)
    first, partial = _internal_kv_get(key), f"{path}.{uuid.uuid4().hex}.partial"
    with files.open_output_stream(partial) as stream:
        stream.write(first)
    files.move(partial, path)
    return PrecisionEvidence.model_validate_json(first)
