"""GSS (Aljundi et al.), greedy form: ER with a buffer that seeks diverse gradients."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from arcl_tune.config.learners import GssSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.gradients import batch_gradient, comparable_gradients, example_gradients
from arcl_tune.core.layer_gradients import Blocks
from arcl_tune.core.learners.base import Step
from arcl_tune.core.learners.er import ExperienceReplay

_FIRST_SCORE = 0.1
_COMPARED_AT_ONCE = 8  # exemplars; the first few usually reject a batch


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
        sample = self._sample()
        batch_score = self._batch_score(rows, sample) if sample else _FIRST_SCORE
        appended, rest = np.split(rows, [buffer.room])
        self.scores[len(buffer) : len(buffer) + len(appended)] = batch_score
        run.memory.append(appended)
        if len(rest) and batch_score < 1:
            self._replace(rest, sample or self._sample())

    def _sample(self) -> Batch:
        size = len(self.run.memory.buffer)
        count = min(size, self.settings.gradient_samples)
        slots = self.run.streams.host("gss").choice(size, count, replace=False)
        return self.run.memory.exemplars(slots)

    def _gradients(self, batch: Batch) -> Iterator[Blocks]:
        for part in batch.split(min(_COMPARED_AT_ONCE, self.run.batch_size)):
            yield from (blocks for _, blocks in example_gradients(self.run.network, part))

    def _batch_score(self, rows: np.ndarray, sample: Batch) -> float:
        """The score of the batch's gradient. With a full buffer, any score from 1 will do."""
        run, score = self.run, 0.0
        gradient = batch_gradient(run.network, run.images.batch(rows))
        length = torch.nn.utils.get_total_norm(gradient.values())
        for blocks in self._gradients(sample):
            terms = [torch.stack([b.along(gradient), b.squared_lengths()]) for b in blocks]
            products, squares = torch.stack(terms).sum(dim=0)
            score = max(score, float(_score(products, length * squares.sqrt())))
            if score >= 1 and not run.memory.buffer.room:
                break
        return score

    def _own_scores(self, rows: np.ndarray, sample: Batch) -> list[float]:
        """The score of each example's gradient."""
        run, scores = self.run, []
        batches = [run.images.batch(rows), *sample.split(run.batch_size)]
        of_rows, *of_sample = comparable_gradients(run.network, batches)
        # Blocks that are made one by one are read once, since the rows then come as one part.
        held = [blocks for parts in of_sample for _, blocks in parts]
        for _, blocks in of_rows:
            products = own = theirs = self.scores.new_zeros(())
            for block, *others in zip(blocks, *held, strict=True):
                products = products + torch.cat([block.products(other) for other in others], dim=1)
                own = own + block.squared_lengths()
                theirs = theirs + torch.cat([other.squared_lengths() for other in others])
            scores.append(_score(products, torch.outer(own.sqrt(), theirs.sqrt())))
        return torch.cat(scores).tolist()

    def _replace(self, rows: np.ndarray, sample: Batch) -> None:
        run, generator = self.run, self.run.streams.host("buffer")
        own_scores = self._own_scores(rows, sample)
        stored = self.scores.cpu().numpy().astype(float).clip(min=1e-12)
        for row, own in zip(rows, own_scores, strict=True):
            slot = generator.choice(len(stored), p=stored / stored.sum())
            if generator.random() < stored[slot] / (stored[slot] + own):
                stored[slot] = max(own, 1e-12)
                run.memory.put(np.array([slot]), np.array([row]))
        self.scores.copy_(torch.from_numpy(stored))


def _score(products: Tensor, lengths: Tensor) -> Tensor:
    """1 + the largest cosine with an exemplar's gradient. Lower is more novel."""
    cosines = products / lengths.clamp(min=1e-30)
    return 1 + cosines.amax(dim=-1).nan_to_num_().clamp_(-1, 1)  # the loop reports divergence
