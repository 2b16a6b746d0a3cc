"""Checks that PGD can measure a model: it is repeatable, and has a gradient in its input."""

import copy
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from arcl_tune.config.backbones import BACKBONES, backbone_facts
from arcl_tune.core.attacks.pgd import has_direction
from arcl_tune.core.backbones.fast_paths import draw_zero_weights, has_outgrown_its_folds
from arcl_tune.core.network import FrozenNetwork, Network
from arcl_tune.errors import InputError

Model = Callable[[Tensor], Tensor]

PROBE_IMAGES = 32  # most backbones need only the first few
_FEW = 4
_REPEATS_AFTER_A_DRAW = 50  # stochastic depth, for one, leaves most passes alone
_TOLERANCE = 1e-3  # of the outputs' spread over the images
_TOLERANCE_ON_ANY_DEVICE = 2e-2  # a GPU's sums have no fixed order, and may be in bfloat16
_NUDGE = 1e-3  # of a layer's output
_LEAST_SPREAD = 1e-2  # of the outputs' size


def check_backbone(name: str, network: Network, images: Tensor) -> None:
    """Refuse a backbone whose robust accuracy would mean nothing. The network is on the CPU.

    Neither the network nor torch's random state changes.
    """
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        fault = None if backbone_facts(name) else _fault_of_a_plugin(network, images[:_FEW])
        with network.evaluating():
            fault = fault or _fault_of(network, images)
    if fault:
        raise InputError(f"backbone {name} {fault}")


def check_on_device(name: str, network: Network, images: Tensor) -> None:
    """Refuse a user's backbone that does not run on its device, or in its precision."""
    if name in BACKBONES:
        return
    dtype, devices = network.compute_dtype, [images.device] if images.is_cuda else []
    try:
        with torch.random.fork_rng(devices), torch.no_grad():
            FrozenNetwork(network, dtype).features(images[:_FEW])
    except RuntimeError as error:
        precision = str(dtype).removeprefix("torch.")
        raise InputError(
            f"backbone {name} fails on {images.device.type} in {precision}: {error}\n"
            "Keep each constant tensor in a buffer (register_buffer), or convert it with "
            ".to(images), so that it follows the network's device and precision."
        ) from error


def check_classifier(name: str, scores: Model, images: Tensor) -> None:
    """Refuse a learner's classifier that is random, or passes no gradient to its input."""
    with torch.no_grad():
        is_random = _differ(scores(images), scores(images), _TOLERANCE_ON_ANY_DEVICE)
    if is_random:
        raise InputError(
            f"the classifier of learner {name} is random in eval mode, so PGD would count its "
            "noise as successful attacks"
        )
    if _input_gradient(scores, images) is None:
        raise InputError(
            f"the classifier of learner {name} passes no gradient to its input, so PGD cannot "
            "attack it; compute its scores without no_grad, detach or NumPy"
        )


@torch.no_grad()
def check_frozen_copy(name: str, network: Network, frozen: FrozenNetwork, images: Tensor) -> None:
    """Refuse a network, given in eval mode, that its refreshed copy no longer stands for."""
    copied = frozen(images).clone()
    if not _differ(network(images), copied):
        return
    # A new copy rounds as the old one does, however large a diverging network makes the error.
    with suppress(RuntimeError):  # a layer may now hold a tensor that cannot be copied
        is_stale = _differ(FrozenNetwork(network, torch.float32)(images), copied)
        if not (is_stale or has_outgrown_its_folds(network.backbone, network.normalise(images))):
            return
    raise InputError(
        f"backbone {name} or its head has changed in a way that its state dict does not show, so "
        "attacks, scores and checkpoints would be those of another model. Keep whatever changes "
        "in training, such as a running mean or a counter, in a buffer (register_buffer)."
    )


def check_capturable(frozen: FrozenNetwork) -> None:
    """Refuse a network that has replaced a tensor, which a CUDA graph reads by its address."""
    if names := frozen.reassigned():
        raise InputError(
            f"train.capture: the network assigns a new tensor to {names[0]}, but a captured attack "
            "keeps reading the old one. Change it in place, as with copy_, or set "
            "train.capture: false."
        )


def _fault_of_a_plugin(network: Network, images: Tensor) -> str | None:
    """What a user's backbone may do wrong besides: in a copy, on one image, or in part."""
    if not _copy_agrees(network, images):
        return (
            "works differently as a copy (copy.deepcopy), and attacks run on one. A forward hook "
            "that is a lambda or an inner function still reaches the original; make it a method "
            "of the module, or have forward compute the features itself"
        )
    with network.evaluating():
        twin = _as_if_trained(network, images)
    try:
        twin.features(images[:1])
    except (RuntimeError, ValueError, IndexError) as error:
        return (
            f"fails in eval mode on a batch of one image, which PGD may be left with ({error}); "
            "any BatchNorm needs track_running_stats=True"
        )
    if layer := _layer_without_gradient(twin, images):
        return (
            f"passes no gradient through {layer}, which runs under no_grad, so PGD cannot attack "
            "that part. To freeze a layer, call requires_grad_(False) on it"
        )
    return None


def _copy_agrees(network: Network, images: Tensor) -> bool:
    """Whether a copy in eval mode gives the network's features while the network trains."""
    try:
        frozen = FrozenNetwork(network, torch.float32)
        with network.running_statistics_held():
            copied = frozen.features(images).clone()
    except Exception:  # a copy that lacks what a hook stores can raise nearly anything
        copied = None
    with network.evaluating():
        own = network.features(images).clone()
        if copied is None or copied.shape != own.shape:
            return False
        return not _differ(own, copied) or _is_random(network.features, images)


def _layer_without_gradient(twin: Network, images: Tensor) -> str | None:
    """The last layer that reads the images under no_grad, if the features follow such layers.

    A pass that only chooses something, as the query of a prompt pool does, changes no gradient.
    """
    cut: list[str] = []

    def nudge(name: str, layer: nn.Module, inputs: object, output: object) -> Tensor | None:
        if torch.is_grad_enabled() or not isinstance(output, Tensor):
            return None
        if output.shape[:1] != images.shape[:1] or (output == output[:1]).all():
            return None
        cut.append(name.removeprefix("module."))
        return output * (1 + _NUDGE * torch.randn_like(output))

    features = twin.features(images).clone()
    with ExitStack() as hooks, torch.enable_grad():
        for name, layer in twin.backbone.named_modules():
            has_weights = any(True for _ in layer.parameters(recurse=False))
            if has_weights and not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_hook(partial(nudge, name)))
        nudged = twin.features(images)
    moved = sum(not torch.allclose(*pair) for pair in zip(features, nudged, strict=True))
    return cut[-1] if cut and 2 * moved > len(images) else None


def _fault_of(network: Network, images: Tensor) -> str | None:
    few, twin = images[:_FEW], _as_if_trained(network, images[:_FEW])
    if _is_random(twin.features, few):
        return (
            "is random in eval mode, so PGD would count its noise as successful attacks; make "
            "dropout and the like obey self.training, as in functional.dropout(x, p, self.training)"
        )
    half = len(few) // 2
    in_other_company = torch.cat([few[:half], torch.rand_like(few[half:])])
    features, moved = twin.features(few), twin.features(in_other_company)
    if _differ(features, torch.cat([moved[:half], features[half:]])):
        return (
            "scores an image differently in another batch, in eval mode, so its accuracy would "
            "depend on the batches; BatchNorm needs track_running_stats=True"
        )
    # Attacks run on a copy. One image's dead ReLUs, or one set of weights', prove nothing.
    gradients = []
    for model in (twin, copy.deepcopy(network)):
        for part in torch.cat([images, torch.rand_like(few)]).split(_FEW):
            if (gradient := _input_gradient(model.features, part)) is None:
                return (
                    "passes no gradient to its input, so PGD cannot attack it; its forward must "
                    "not use no_grad or detach. To freeze a layer, call requires_grad_(False) on it"
                )
            if has_direction(gradient).any():
                return None
            gradients.append(gradient)
    if not torch.cat(gradients).isfinite().all():
        return (
            "has an input gradient that is not finite, so PGD would not move and every image "
            "would pass for robust; look for a square root, a logarithm or a division at zero"
        )
    return (
        "has an input gradient of zero, so PGD would not move and every image would pass for "
        "robust; give any rounding or threshold a straight-through gradient, as in "
        "x + (x.round() - x).detach()"
    )


def _as_if_trained(network: Network, images: Tensor) -> Network:
    """A copy without what hides layers at first: weights of zero, and BatchNorm's unit variance."""
    twin = copy.deepcopy(network)
    draw_zero_weights(twin)
    norms = [m for m in twin.modules() if isinstance(m, _BatchNorm) and m.track_running_stats]
    for norm in norms:
        norm.train().momentum = 1.0
    twin.features(images)
    return twin.requires_grad_(False).eval()


def _is_random(model: Model, images: Tensor) -> bool:
    state = torch.get_rng_state()
    first = model(images).clone()
    repeats = 2 if torch.equal(state, torch.get_rng_state()) else _REPEATS_AFTER_A_DRAW
    return any(_differ(first, model(images)) for _ in range(repeats))


def _differ(first: Tensor, second: Tensor, tolerance: float = _TOLERANCE) -> bool:
    """Whether outputs differ by more than rounding. Those that are not finite do not count."""
    first, second = first.double(), second.double()
    spread = (first - first.mean(dim=0)).norm().maximum(_LEAST_SPREAD * first.norm())
    return bool((first - second).norm() > tolerance * spread)


@torch.enable_grad()
def _input_gradient(model: Model, images: Tensor) -> Tensor | None:
    """The gradient of a random mixture of the outputs, whose plain sum may be constant."""
    images = images.clone().requires_grad_()
    if not (outputs := model(images)).requires_grad:
        return None
    generator = torch.Generator("cpu").manual_seed(0)
    mixture = torch.randn(outputs.shape, generator=generator).to(outputs)
    return torch.autograd.grad((outputs * mixture).sum(), images, allow_unused=True)[0]
