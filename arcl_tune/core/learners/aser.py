"""ASER (Shim et al.): ER that stores and retrieves exemplars by their kNN Shapley values."""

import numpy as np
import torch
from torch import Tensor

from arcl_tune.config.learners import AserSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.buffer import Buffer
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.er import ExperienceReplay


class Aser(ExperienceReplay):
    """Experience replay that chooses exemplars by their kNN Shapley values."""

    settings: AserSettings

    def retrieve(self, stream: Batch) -> Batch | None:
        """Exemplars that stand for their class in the buffer, and lie close to the stream."""
        run, memory, source = self.run, self.run.memory, self.run.memory.replayable
        if memory.offers <= source.capacity or not source:
            return super().retrieve(stream)
        slots, others = self._per_class(source, "replay")
        if len(slots) > run.batch_size:
            candidates = memory.exemplars(slots, source)
            points = [run.images.batch(stream.rows), memory.exemplars(others, source)]
            to_stream, *to_others = self._values([part for part in points if part], candidates)
            gain = sum(values.mean(axis=0) for values in to_others) - to_stream.mean(axis=0)
            slots = slots[np.argsort(-gain, kind="stable")[: run.batch_size]]
        return memory.replay(slots, "replay")

    def remember(self, stream: Batch, step: Step) -> None:
        run, memory, buffer = self.run, self.run.memory, self.run.memory.buffer
        if memory.overrules_learner:
            super().remember(stream, step)
            return
        rows = stream.rows[memory.screen(stream.rows, step.admitted)]
        appended, rows = np.split(rows, [buffer.room])
        memory.append(appended)
        if len(rows) == 0:
            return
        generator, classes = run.streams.host("buffer"), run.task.classes
        judges, _ = self._per_class(buffer, "buffer")
        shares = memory.held[run.images.host_labels[rows]] / buffer.capacity
        minority = rows[shares < generator.uniform(0, 1 / classes)]
        others = np.setdiff1d(np.arange(len(buffer)), judges)
        slots = generator.permutation(others)[: int(self.settings.per_class * classes)]
        [values] = self._values(
            [memory.exemplars(judges).joined(run.images.batch(minority))],
            memory.exemplars(slots).joined(run.images.batch(rows)),
        )
        kept, dropped = np.split(np.argsort(-values.sum(axis=0), kind="stable"), [len(slots)])
        memory.put(
            slots[dropped[dropped < len(slots)]], rows[kept[kept >= len(slots)] - len(slots)]
        )

    def _per_class(self, source: Buffer, rng_name: str) -> tuple[np.ndarray, np.ndarray]:
        """Two disjoint random sets of slots, each with up to ⌊n⌋ of every class."""
        order = self.run.streams.host(rng_name).permutation(len(source))
        order = order[np.argsort(source.labels[order], kind="stable")]
        labels = source.labels[order]
        turn = (np.arange(len(order)) - np.searchsorted(labels, labels)) // int(
            self.settings.per_class
        )
        return order[turn == 0], order[turn == 1]

    @torch.no_grad()
    def _values(self, sets: list[Batch], candidates: Batch) -> list[np.ndarray]:
        """The candidates' values to each set of points, from one pass over all of their images."""
        network, batches = self.run.network, [*sets, candidates]
        images = torch.cat([batch.images for batch in batches])
        with network.evaluating():
            features = torch.cat([network.features(part) for part in images.split(256)])
        *of_sets, of_candidates = features.split([len(batch) for batch in batches])
        values = [
            knn_shapley(
                torch.cdist(of_points, of_candidates),
                points.labels[:, None] == candidates.labels,
                self.settings.neighbours,
            )
            for points, of_points in zip(sets, of_sets, strict=True)
        ]
        return [part.cpu().numpy() for part in values]


def knn_shapley(distances: Tensor, same_label: Tensor, neighbours: int) -> Tensor:
    """Each candidate's (column's) value to the kNN classification of each point (Jia et al.)."""
    order = distances.argsort(dim=1, stable=True)
    hits = same_label.gather(1, order).to(distances.dtype)
    ranks = torch.arange(1, hits.shape[1] + 1, device=hits.device)
    steps = (hits[:, :-1] - hits[:, 1:]) / ranks[:-1].clamp(min=neighbours)
    steps = torch.cat([steps, hits[:, -1:] / ranks[-1]], dim=1)
    return torch.empty_like(steps).scatter_(1, order, steps.flip(1).cumsum(dim=1).flip(1))
