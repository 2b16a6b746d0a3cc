"""What `diagnose` keeps in a run's folder."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from arcl_tune.config.keys import Values
from arcl_tune.config.section import NormName
from arcl_tune.errors import InputError
from arcl_tune.study.store.folder import StudyFolder
from arcl_tune.study.store.records import Record, RunRecord, TrialRecord

DIAGNOSIS_FILE = "diagnosis.json"
ANALYSES = {
    "head_gradients": "Head gradients",
    "cosine": "Input-gradient cosine",
    "guessing": "Buffer guessing game",
    "surfaces": "Decision surfaces",
    "weight_noise": "Weight noise",
    "hessian": "Hessian trace",
    "lipschitz": "Lipschitz estimates",
}


class Finding(BaseModel):
    """The result of one analysis."""

    model_config = ConfigDict(ser_json_inf_nan="constants")  # null would not be read back


class HeadGradients(Finding):
    """The norms of the head's gradient during training."""

    tasks: list[float]  # trained when each measurement was made
    norms: list[dict[str, float]]  # by SOURCE/INPUTS/ROWS; what does not exist yet is left out


class Cosine(Finding):
    """The cosine between the input gradients of the run and of a jointly trained reference."""

    reference: str  # for readers
    reference_seed: int
    reference_settings: Values = {}
    images: int
    by_task: list[float]


class Guessing(Finding):
    """How well an attacker can tell the buffer's images from the others of task 1."""

    auc: float
    members: int
    others: int


class Surface(Finding):
    """The margin on a plane around some images, after one task."""

    after_task: int
    correct: float  # percent of the grid, over all images
    margins: list[list[float]]  # the median image's: along the gradient's sign × a random one


class Surfaces(Finding):
    """The decision surfaces of a run, by task."""

    around_exemplars: bool  # or else around training images
    lacks_earlier_tasks: bool  # since their weights were not kept
    images: int
    norm: NormName = "linf"  # in which the two directions have length 1
    offsets: list[float]  # in pixel units
    stages: list[Surface]


class WeightNoise(Finding):
    """The training loss and accuracy under Gaussian noise on the weights."""

    sigmas: list[float]
    loss: list[float]
    accuracy: list[float]


class Hessian(Finding):
    """An estimate of the trace of the training loss's Hessian."""

    trace: float
    standard_error: float


class Lipschitz(Finding):
    """An estimate of each layer's Lipschitz constant."""

    training_images: list[float]  # by layer
    exemplars: list[float] | None
    targets: list[float] | None


class Diagnosis(Record):
    """The findings on one run, as its diagnosis.json holds them."""

    run_finished_at: datetime | None  # tells a run from one that was trained again
    reference: str | None = None  # the joint run's study id, folder name and time
    environments: list[dict[str, str]] = Field(default_factory=list)
    head_gradients: HeadGradients | None = None
    cosine: Cosine | None = None
    guessing: Guessing | None = None
    surfaces: Surfaces | None = None
    weight_noise: WeightNoise | None = None
    hessian: Hessian | None = None
    lipschitz: Lipschitz | None = None
    not_applicable: dict[str, str] = Field(default_factory=dict)  # by analysis: why
    errors: dict[str, str] = Field(default_factory=dict)  # by analysis; these are tried again

    @property
    def pending(self) -> list[str]:
        return [
            name
            for name in ANALYSES
            if getattr(self, name) is None
            and name not in self.not_applicable
            and (name != "cosine" or self.reference)
        ]


def read_diagnosis(folder: StudyFolder, trial: TrialRecord, run: RunRecord) -> Diagnosis | None:
    """The run's diagnosis, or None if it has none or has been trained again since."""
    try:
        stored = folder.read(folder.run_folder(trial, run.seed) / DIAGNOSIS_FILE, Diagnosis)
    except FileNotFoundError:
        return None
    except InputError as error:
        raise InputError(f"{error}; or delete it, and diagnose that run again") from None
    return stored if stored.run_finished_at == run.finished_at else None
