"""Figures computed with the methods' authors' code, or by the papers' formulas."""

import numpy as np
import pytest
import torch
from pytest import approx

from arcl_tune import metrics
from arcl_tune.config.defenses import ScoreSettings
from arcl_tune.config.learners import FlairSettings
from arcl_tune.config.settings import AflcSettings, LiderSettings
from arcl_tune.core import aflc
from arcl_tune.core.defenses.score import score_losses
from arcl_tune.core.defenses.trades import trades_losses
from arcl_tune.core.learners import flair
from arcl_tune.core.learners.aser import knn_shapley
from arcl_tune.core.learners.herded import herding
from arcl_tune.core.learners.xder import contrastive_loss
from arcl_tune.core.learners.xder_rpc import simplex
from arcl_tune.core.regularisers.lider import layer_estimates, lider_loss
from arcl_tune.core.task import Task
from tests.core.helpers import wave


def test_faa_and_forgetting():
    matrix = [[90], [60, 80], [50, 85, 70]]
    assert metrics.final_average_accuracy(matrix) == approx(68.333, abs=1e-3)
    assert metrics.forgetting(matrix) == approx(17.5)
    assert metrics.learning(matrix) == approx(80)


def test_summary_takes_the_geometric_mean_and_omits_what_one_row_cannot_define():
    matrices = {
        f"val/{scenario}/{kind}": [row]
        for scenario in ("class_il", "task_il")
        for kind, row in (("clean", [70, 90]), ("robust", [10, 30]))
    }
    summary = metrics.summarise(matrices, "val")
    assert summary["val/class_il/balanced_faa"] == approx(40)
    assert not [name for name in summary if "forgetting" in name or "learning" in name]


def calibration(memory=(100, 100), **settings):
    stream = np.array([0, 0, 5000, 5000, 0, 0])
    held = np.array([*memory, 0, 0, 0, 0])
    return aflc.calibration(AflcSettings(**settings), Task(range(2, 4), 6), stream, held, 200)


def test_aflc_vector():
    expected = [4.624973, 4.624973, -2.787050, -2.787050, 0.918961, 0.918961]
    assert calibration(alpha=3.5) == approx(expected, abs=1e-5)


def test_aflc_future_modes():
    assert calibration(future="zero")[4:] == approx([0, 0])
    masked = (-torch.tensor(calibration(future="mask"))).log_softmax(dim=0)
    assert masked.isfinite().all() and masked.exp()[4:].sum() == 0


def test_aflc_counts():
    assert calibration(memory=(200, 0))[1] == approx(np.log(10201))
    assert calibration(memory=(200, 0), counts="nominal") == approx(calibration())


def test_alpha_does_not_cancel_in_the_softmax():
    shift = calibration(alpha=7) - calibration(alpha=0)
    assert shift[0] - shift[2] == approx(7)


def test_trades_loss_and_gradients():
    """From yaodongyu/TRADES."""
    clean = wave((3, 4), 0.9, 0.05).requires_grad_()
    adversarial = wave((3, 4), 1.1, 0.03).requires_grad_()
    loss = trades_losses(clean, adversarial, torch.tensor([0, 2, 3]), beta=6).mean()
    loss.backward()
    assert loss.item() == approx(2.35146959, abs=1e-5)
    clean_gradient = [
        [-0.331636469, -0.131296595, 0.340296857, 0.122636207],
        [0.00640225748, -0.0674089076, -0.619798233, 0.680804883],
        [0.02150647, -0.0136527219, 0.358254421, -0.366108169],
    ]
    adversarial_gradient = [
        [0.0174517183, 0.25998435, -0.202277612, -0.0751584572],
        [-0.00542246633, 0.107652341, 0.348121063, -0.450350937],
        [-0.0123937174, 0.0347198332, -0.0898630494, 0.0675369336],
    ]
    assert clean.grad.numpy() == approx(np.array(clean_gradient), abs=1e-5)
    assert adversarial.grad.numpy() == approx(np.array(adversarial_gradient), abs=1e-5)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_lider_estimates_losses_and_gradients(layout):
    """From aimagelab/LiDER, with the power iteration run to convergence."""
    maps = [
        wave(*arguments, scale=1).contiguous(memory_format=layout).requires_grad_()
        for arguments in [
            ((2, 3, 4, 4), 0.7, 0.013, 0.2),
            ((2, 8, 4, 4), 1.3, 0.007, 0.3),
            ((2, 8, 4, 4), 0.4, 0.011, -0.2),
            ((2, 12, 2, 2), 0.9, 0.017, 0.1),
        ]
    ]
    estimates = layer_estimates(maps, torch.Generator(), iterations=2000)
    expected = [[0.215113147, 0.174184534, 0.194369699], [0.296862001, 0.148402718, 0.2966244]]
    assert estimates.detach().numpy() == approx(np.array(expected), abs=1e-4)

    targets = torch.tensor([0.3, 0.05, -0.1])
    to_target = lider_loss(LiderSettings(w_target=1, w_zero=0), estimates, targets)
    to_zero = lider_loss(LiderSettings(w_target=0, w_zero=1), estimates, targets)
    assert (to_zero.item(), to_target.item()) == approx((0.220926083, 0.133601034), abs=1e-4)
    norms = [gradient.norm().item() for gradient in torch.autograd.grad(to_zero, maps)]
    assert norms == approx([0.0305086289, 0.0239513974, 0.0261628136, 0.0117911393], abs=1e-4)


@pytest.mark.parametrize(
    ("smoothing", "tolerance", "expected"),
    [(0.1, 0, 1.02099898), (0, 0, 1.21224532), (0.1, 0.3, 0.86630571)],
)
def test_score_loss(smoothing, tolerance, expected):
    """From P2333/SCORE."""
    settings = ScoreSettings(name="score", beta=4, label_smoothing=smoothing, tolerance=tolerance)
    clean, adversarial = wave((3, 4), 0.9, 0.05), wave((3, 4), 1.1, 0.03)
    loss = score_losses(clean, adversarial, torch.eye(4).double()[[0, 2, 3]], settings).mean()
    assert loss.item() == approx(expected, abs=1e-5)


def test_knn_shapley_values():
    """From RaptorMai/online-continual-learning."""
    distances = torch.cdist(wave((3, 4), 0.8, 0.09, scale=1), wave((7, 4), 1.7, 0.04, scale=1))
    same_label = torch.arange(3)[:, None] == torch.arange(7) % 3
    expected = [
        [0.1666667, 0.0, -0.1666667, 0.1666667, -0.1666667, -0.1666667, 0.1666667],
        [-0.0238095, 0.1428571, -0.0238095, -0.0238095, 0.3095238, -0.0238095, -0.0238095],
        [-0.1166667, -0.1166667, 0.1666667, -0.0333333, -0.1166667, 0.2166667, 0.0],
    ]
    assert knn_shapley(distances, same_label, 3).numpy() == approx(np.array(expected), abs=1e-5)


def test_herding_order():
    """From aimagelab/LiDER."""
    assert herding(wave((12, 5), 0.6, 0.021, 0.5, 1), 8) == [10, 4, 7, 6, 8, 1, 3, 0]


def test_the_regular_polytope():
    """From aimagelab/mammoth."""
    expected = [
        [0.962250449, -0.19245009, -0.19245009, -0.577350269],
        [-0.19245009, 0.962250449, -0.19245009, -0.577350269],
        [-0.19245009, -0.19245009, 0.962250449, -0.577350269],
    ]
    assert simplex(4).numpy() == approx(np.array(expected), abs=1e-5)


def test_xder_contrastive_loss():
    """From aimagelab/mammoth."""
    one_head = wave((4, 2, 3), 0.5, 0.07, scale=1).reshape(1, 8, 3)
    labels = torch.tensor([0, 1, 0, 2]).repeat_interleave(2)
    assert contrastive_loss(one_head, labels, 5).item() == approx(1.99011978, abs=1e-5)


def test_flair_loss():
    """From HongsinLee/FLAIR."""
    task, settings = Task(range(4, 6), 6), FlairSettings(name="flair")
    new = wave((3, 6), 1.1, 0.03), wave((3, 6), 0.9, 0.05)
    old = wave((3, 6), 1.4, 0.02), wave((3, 6), 0.7, 0.06)
    loss = flair.learning_loss(task, new[0], torch.tensor([1, 4, 5]))
    loss += flair.distillation_loss(settings, task, new, old)
    assert loss.item() == approx(1.85015316, abs=1e-5)
