"""GSS (Aljundi et al.), greedy form: ER with a buffer that seeks diverse gradients."""

import numpy as np
import torch
from torch import Tensor, nn

from arcl_tune.config.learners import GssSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.gradients import batch_gradient, example_gradients
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.er import ExperienceReplay

_FIRST_SCORE = 0.1


class Gss(ExperienceReplay):
    """Experience replay that prefers exemplars whose gradients differ."""

    settings: GssSettings

    def __init__(self, settings: GssSettings, run: Context) -> None:
        super().__init__(settings, run)
        self.scores = nn.Buffer(torch.zeros(run.memory.buffer.capacity))

    def remember(self, stream: Batch, step: Step) -> None:
        run, buffer = self.run, self.run.memory.buffer
        rows = stream.rows[run.memory.screen(stream.rows, step.admitted)]
        if len(rows) == 0:
            return
        batch_score, sample = _FIRST_SCORE, self._sample_directions()
        if sample:
            batch_score = float(_score(batch_gradient(run.network, run.images.batch(rows)), sample))
        appended, rest = np.split(rows, [buffer.room])
        self.scores[len(buffer) : len(buffer) + len(appended)] = batch_score
        run.memory.append(appended)
        if len(rest) and batch_score < 1:
            self._replace(rest, sample or self._sample_directions())

    def _sample_directions(self) -> list[Tensor]:
        memory, size = self.run.memory, len(self.run.memory.buffer)
        if size == 0:
            return []
        count = min(size, self.settings.gradient_samples)
        sample = memory.exemplars(self.run.streams.host("gss").choice(size, count, replace=False))
        return [_to_unit_length(part) for part, _ in example_gradients(self.run.network, sample)]

    def _replace(self, rows: np.ndarray, sample: list[Tensor]) -> None:
        run, generator = self.run, self.run.streams.host("buffer")
        parts = example_gradients(run.network, run.images.batch(rows))
        own_scores = torch.cat([_score(part, sample) for part, _ in parts]).tolist()
        stored = self.scores.cpu().numpy().astype(float).clip(min=1e-12)
        for row, own in zip(rows, own_scores, strict=True):
            slot = generator.choice(len(stored), p=stored / stored.sum())
            if generator.random() < stored[slot] / (stored[slot] + own):
                stored[slot] = max(own, 1e-12)
                run.memory.put(np.array([slot]), np.array([row]))
        self.scores.copy_(torch.from_numpy(stored))


def _score(gradients: Tensor, sample: list[Tensor]) -> Tensor:
    """1 + the largest cosine with an exemplar's gradient. Lower is more novel."""
    directions = _to_unit_length(gradients)
    cosines = torch.cat([directions @ part.T for part in sample], dim=-1)
    return (1 + cosines.amax(dim=-1).nan_to_num_()).clamp_(min=0)  # the loop reports divergence


def _to_unit_length(gradients: Tensor) -> Tensor:
    return gradients.div_(gradients.norm(dim=-1, keepdim=True).clamp_(min=1e-30))
