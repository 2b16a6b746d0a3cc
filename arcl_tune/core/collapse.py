"""The accuracy under a short training attack, by which its collapse can be seen.

In that collapse, also called catastrophic overfitting, a model learns to resist its training
attack and nothing else.
"""

import copy

import torch
from torch import Tensor, nn

from arcl_tune.config.settings import Settings
from arcl_tune.core.attacks.pgd import Pgd
from arcl_tune.core.batches import DeviceImages, in_batches
from arcl_tune.core.context import Context
from arcl_tune.core.defenses.base import Adversary
from arcl_tune.core.evaluation import Classifier

_MOST_STEPS = 2  # longer attacks are not known to collapse


def is_prone_to_collapse(settings: Settings) -> bool:
    return settings.defense.attacks and settings.threat.train_steps <= _MOST_STEPS


def under_training_attack(
    run: Context, pgd: Pgd, classifier: Classifier, scored: DeviceImages
) -> float:
    """The class-IL accuracy on the latest task's scored images, under the defense's own attack."""
    defense, seen = run.supervise.defense, run.task.seen
    rows, correct = scored.rows_of(run.task.current), []
    offset = torch.zeros(seen, device=scored.device)

    def model(images: Tensor) -> Tensor:
        return classifier.scores(images)[:, :seen]

    # An attack may move either, and neither must learn anything from these images.
    trained = nn.ModuleList([defense, run.network])
    state = copy.deepcopy(trained.state_dict())
    for batch in map(scored.batch, in_batches(rows, run.batch_size)):
        noise = defense.noise(pgd, batch.images, run.streams.device("collapse"))
        adversary = Adversary(pgd, model, batch.images, batch.labels, noise, offset)
        attacked = defense.attack(adversary).images.detach()
        correct.append(model(attacked).argmax(dim=1) == batch.labels)
    trained.load_state_dict(state)
    return 100 * int(torch.cat(correct).sum()) / len(rows)
