"""Robust accuracy from the images that attacks broke, and warnings of masked gradients."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from arcl_tune.metrics import mean_accuracy

Broken = Mapping[str, Sequence[int]]
"""For each stage of an attack, the rows that it broke first. The first stage is `clean`."""

_FEWEST_TO_FLAG = 2  # examples
_BLACK_BOX_LEAD, _LARGE_GAP = 0.5, 5.0  # points of FAA
_SQUARES_SHARE = 0.002  # AutoAttack's own threshold


def stratified_rows(labels: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` rows, with the classes in proportion.

    The choice is the same for every seed and class order, and a larger count only adds rows.
    """
    order = np.random.RandomState(0).permutation(len(labels))
    position = np.empty(len(labels))
    for label in np.unique(labels):
        members = labels[order] == label
        position[members] = np.arange(members.sum()) / members.sum()
    return np.sort(order[np.argsort(position, kind="stable")[:count]])


@dataclass(frozen=True)
class Sample:
    """The rows of the scored images that an attack is run on."""

    rows: np.ndarray
    tasks: np.ndarray  # the task of each row
    classes: Sequence[int] = ()  # how many each task has, which is its weight; equal by default

    def survives(self, *attacks: Broken) -> np.ndarray:
        """For each row, whether none of the attacks broke it."""
        fallen = [row for broken in attacks for rows in broken.values() for row in rows]
        return ~np.isin(self.rows, fallen)

    def faa(self, *attacks: Broken) -> float:
        """The final average accuracy in percent, counting an image only if it survives them all."""
        survives = self.survives(*attacks)
        by_task = (survives[self.tasks == task] for task in np.unique(self.tasks))
        return mean_accuracy(
            [100 * int(alive.sum()) / len(alive) for alive in by_task], self.classes
        )

    def warnings(
        self, attack: str, broken: Broken, pgd: Broken, stalled: Sequence[int] = ()
    ) -> Iterable[str]:
        """The signs that PGD-20 overstates the robust accuracy, compared with `attack`."""
        if count := np.isin(self.rows, stalled).sum():
            yield f"PGD-20 has no gradient on {count} of {attack}'s {len(self.rows)} images"
        gap = self.faa(pgd) - self.faa(broken)
        is_clear = self.survives(pgd).sum() - self.survives(broken).sum() >= _FEWEST_TO_FLAG
        if is_clear and attack == "rays" and gap > _BLACK_BOX_LEAD:
            yield f"RayS, which reads only labels, beats PGD-20 by {gap:.1f} points"
        elif is_clear and gap > _LARGE_GAP:
            yield f"{attack} beats PGD-20 by {gap:.1f} points"
        late = len(broken.get("square", ()))
        # Under the adaptive attack, the stages before it aim at another model.
        if attack == "autoattack" and late >= max(_FEWEST_TO_FLAG, _SQUARES_SHARE * len(self.rows)):
            yield f"Square, which reads no gradient, broke {late} examples that gradients did not"
