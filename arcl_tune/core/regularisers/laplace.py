"""Online Laplace (Ritter et al.): (λ / 2) Σ_tasks Σ_layers tr(Δᵀ G Δ A), with Δ = W − W*."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from arcl_tune.config.settings import LaplaceSettings
from arcl_tune.core.batches import Batch
from arcl_tune.core.context import Context
from arcl_tune.core.regularisers.base import Regulariser
from arcl_tune.errors import InputError

MOST_GIGABYTES = 16

Layer = nn.Linear | nn.Conv2d


class OnlineLaplace(Regulariser):
    """A penalty from the curvature of each past task's loss.

    Every matrix has a leading axis for a convolution's groups, which share no weights.
    """

    settings: LaplaceSettings
    is_in_final_state = False

    def __init__(self, settings: LaplaceSettings, run: Context) -> None:
        super().__init__(settings, run)
        self._layers: dict[str, Layer] = {
            name: layer
            for name, layer in run.network.named_modules()
            if isinstance(layer, Layer) and layer.weight.requires_grad
        }
        self.anchors: dict[str, Tensor] = {}
        self.factors: list[dict[str, list[Tensor]]] = []  # by task and layer: A and G
        shapes = (_matrix(layer).shape for layer in self._layers.values())
        per_task = sum(4 * groups * (outputs**2 + inputs**2) for groups, outputs, inputs in shapes)
        gigabytes = per_task * run.task.future / len(run.task.current) / 1e9
        if gigabytes > MOST_GIGABYTES:
            raise InputError(
                f"laplace would keep {gigabytes:.0f} GB of Kronecker factors for this backbone and "
                f"image size, and takes at most {MOST_GIGABYTES}; use narrower layers, or ewc"
            )

    def penalty(self, stream: Batch) -> Tensor | None:
        terms = []
        for name, anchor in self.anchors.items():
            shift = _matrix(self._layers[name]) - anchor
            with torch.no_grad():
                pull = sum(g @ shift @ a for a, g in (task[name] for task in self.factors))
            # The gradient of ½ tr(Δᵀ G Δ A) is G Δ A itself, which saves the backward products.
            term = (shift * pull).sum()
            terms.append(term - term.detach() / 2)
        return self.settings.weight * torch.stack(terms).sum() if terms else None

    def end_task(self) -> None:
        if not self.run.task.future:
            return
        rows, factors = self.run.task_rows, dict[str, list[Any]]()
        for batch in self.run.plain_batches(rows):
            for name, inputs, gradients in self._inputs_and_gradients(batch):
                positions = inputs.shape[2] // len(batch)
                sums = factors.setdefault(name, [0, 0])
                # A is a mean over positions and G a sum, as in Grosse and Martens' KFC.
                sums[0] += inputs @ inputs.mT / (len(rows) * positions)
                sums[1] += gradients @ gradients.mT / len(rows)
        self.factors.append(factors)
        self.anchors = {name: _matrix(self._layers[name]).detach() for name in factors}

    def _inputs_and_gradients(self, batch: Batch) -> Iterator[tuple[str, Tensor, Tensor]]:
        """For each layer, as groups × units × (examples · positions)."""
        seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def note(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            seen[layer] = inputs[0].detach().clone(), output
            return output.clone()  # what follows may work in place

        with self.run.network.evaluating(), ExitStack() as hooks:
            for layer in self._layers.values():
                hooks.enter_context(layer.register_forward_hook(note))
            logits = self.run.network(batch.images)
        generator = self.run.streams.device("laplace labels")
        noise = torch.empty_like(logits).exponential_(generator=generator)
        labels = (logits - noise.log()).argmax(dim=1)  # a draw from the model's softmax
        loss = functional.cross_entropy(logits, labels, reduction="sum")
        used = {name: layer for name, layer in self._layers.items() if layer in seen}
        outputs = [seen[layer][1] for layer in used.values()]
        gradients = torch.autograd.grad(loss, outputs, materialize_grads=True)
        for (name, layer), gradient in zip(used.items(), gradients, strict=True):
            inputs = _columns(layer, _patches(layer, seen[layer][0]))
            if layer.bias is not None:
                inputs = functional.pad(inputs, (0, 0, 0, 1), value=1.0)
            yield name, inputs, _columns(layer, gradient)

    def get_extra_state(self) -> dict[str, Any]:
        return {"anchors": self.anchors, "factors": list(self.factors)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        device = self.run.images.device
        self.anchors = {name: anchor.to(device) for name, anchor in state["anchors"].items()}
        self.factors = [
            {name: [factor.to(device) for factor in pair] for name, pair in task.items()}
            for task in state["factors"]
        ]


def _matrix(layer: Layer) -> Tensor:
    """groups × outputs × inputs, with the bias as a last input."""
    parts = [layer.weight.flatten(1)] + ([] if layer.bias is None else [layer.bias[:, None]])
    return torch.cat(parts, dim=1).unflatten(0, (getattr(layer, "groups", 1), -1))


def _patches(layer: Any, inputs: Tensor) -> Tensor:
    if isinstance(layer, nn.Linear):
        return inputs
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    padded = functional.pad(inputs, layer._reversed_padding_repeated_twice, mode)
    return functional.unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride)


def _columns(layer: Layer, values: Tensor) -> Tensor:
    units_first = values.movedim(-1 if isinstance(layer, nn.Linear) else 1, 0)
    return units_first.flatten(1).unflatten(0, (getattr(layer, "groups", 1), -1))
