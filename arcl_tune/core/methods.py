"""The methods that a run's settings name, whether built in or plugged in."""

from typing import Any

from arcl_tune.config.settings import KINDS, Settings
from arcl_tune.core.buffer import Memory
from arcl_tune.core.buffer_policy import BufferPolicy
from arcl_tune.core.context import Context
from arcl_tune.core.defenses.base import Defense
from arcl_tune.core.learners.base import Learner
from arcl_tune.core.method import Method
from arcl_tune.core.regularisers.base import Regulariser
from arcl_tune.core.robust_loss import RobustLoss
from arcl_tune.core.traces import Traces
from arcl_tune.errors import InputError

_BASES = {
    "learner": Learner,
    "defense": Defense,
    "buffer": BufferPolicy,
    "regulariser": Regulariser,
}


def method_class(settings: Settings, section: str) -> Any:
    """Import the class of the method that a section names, or of a built-in component."""
    own = getattr(settings, section)
    if section not in KINDS:
        return own.load_implementation()
    name, base = getattr(own, KINDS[section].field), _BASES[section]
    found = KINDS[section].implementation(name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"{name} must be a subclass of arcl_tune.plugin.{base.__name__}")
    if misplaced := sorted(type(own).__class_vars__.intersection(dir(found))):
        raise InputError(f"{name} declares {misplaced[0]}, which belongs in its settings class")
    return found


class Methods:
    """A run's methods. Building them completes the `run` with its memory and its robust loss."""

    def __init__(self, settings: Settings, run: Context) -> None:
        def build(section: str) -> Any:
            with run.streams.as_torch_default(f"{section} weights"):
                method = method_class(settings, section)(getattr(settings, section), run)
            return method.to(run.images.device)

        self.policy: BufferPolicy = build("buffer")
        run.memory = Memory(settings.buffer, self.policy, run.images, run.tasks, run.streams)
        self.defense: Defense = build("defense")
        classes = run.task.classes
        run.supervise = RobustLoss(settings, self.defense, run.network, classes, run.streams)
        self.learner: Learner = build("learner")
        self.regularisers: dict[str, Regulariser] = {
            section: build(section) for section in settings.regularisers
        }
        self.by_section: dict[str, Method] = {
            "learner": self.learner,
            "defense": self.defense,
            "buffer": self.policy,
            **self.regularisers,
        }
        self.names = {section: _name(settings, section) for section in self.by_section}
        self.traces = Traces(run.network)

    def call(self, hook: str, learner_last: bool = False) -> None:
        """Call a hook of every method, from the learner on."""
        for section in reversed(self.by_section) if learner_last else self.by_section:
            with self.traces.refused(self.names[section]):
                getattr(self.by_section[section], hook)()


def _name(settings: Settings, section: str) -> str:
    """A method as messages name it, such as "defense mine:Loss"."""
    if not (kind := KINDS.get(section)):
        return section
    return f"{kind.key.removesuffix('.name')} {getattr(getattr(settings, section), kind.field)}"
