import re
from pathlib import Path

import pytest

from arcl_tune.config.study_file import Options, load_search, load_sweep
from arcl_tune.errors import InputError

CLEAN = """\
fixed:
  train.lr: 0.05
variants:
  er:
  sgd: {learner.name: sgd, train.lr: 0.2}
  with_aflc: {aflc: {enabled: true}}
grid:
  buffer.size: [50, 20]
  aflc.alpha: {low: 0, high: 7, step: 7}
"""


def load(content=CLEAN, **options):
    Path("s.yaml").write_text(content)
    return load_sweep("s.yaml", Options(**options))


def test_cells_follow_the_file_and_leave_out_what_they_do_not_read():
    spec = load()
    runs = [(variant, spec.resolve(params)) for variant, params in spec.cells()]
    assert [(v, s["train.lr"], s.get("buffer.size"), s.get("aflc.alpha")) for v, s in runs] == [
        *[("er", 0.05, 50, None), ("er", 0.05, 20, None), ("sgd", 0.2, None, None)],
        *[("with_aflc", 0.05, size, alpha) for size in (50, 20) for alpha in (0, 7)],
    ]
    assert (spec.trials, spec.split) == (7, "val")


def test_a_grid_may_follow_the_preset():
    content = CLEAN.replace("[50, 20]", "{quick: [5], default: [200, 5120]}")
    assert load(content).grid["buffer.size"] == [5]
    assert load(content, preset="cifar10").grid["buffer.size"] == [200, 5120]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "  er:\n",
            "  er: {aflc.alpha: 1}\n",
            "4: variants.er.aflc.alpha: this setting is in the grid at s.yaml:9",
        ),
        ("  er:\n", "  er: {raer.rho: 1}\n", "4: variants.er.raer.rho: no run would read"),
        ("  er:\n", "  er: {rho: 1}\n", "did you mean raer.rho?"),
        ("  er:\n", "  sgd: {}\n", "sgd: duplicate key"),
        ("  er:\n", "  er: er\n", "takes 'key: value' pairs"),
        (
            "train.lr: 0.05",
            "raer.enabled: true",
            "in the variant sgd, learner sgd cannot take raer",
        ),
        ("train.lr: 0.05", "buffer.size: 5", "2: fixed.buffer.size: this setting is in the grid"),
        ("buffer.size: [50, 20]", "raer.rho: [1]", "8: grid.raer.rho: no run would read"),
        ("[50, 20]", "[50, 50]", "50 is listed twice"),
        ("[50, 20]", "{cifar10: [50]}", "has no values for the preset quick"),
        ("[50, 20]", "{low: 1, high: 1e7}", "makes 30,000,000 cells"),
        (", step: 7", "", "a list, or a range with a step"),
        ("fixed:", "trials: 3\nfixed:", "1: trials: this key belongs to a search"),
        (CLEAN, "variants: [er, sgd]", "not as a list"),
        (CLEAN, "seeds: [0]", "a sweep needs variants or a grid"),
    ],
)
def test_a_bad_sweep_is_refused_with_its_place_and_cause(old, new, message):
    with pytest.raises(InputError, match=rf"^s\.yaml.*{re.escape(message)}"):
        load(CLEAN.replace(old, new))


def test_set_on_what_every_variant_sets_is_refused():
    with pytest.raises(InputError, match="every variant sets this itself"):
        load("variants: {a: {train.lr: 1}, b: {train.lr: 2}}", overrides={"train.lr": 3})


def test_a_sweep_given_to_search_names_the_right_command():
    load()
    with pytest.raises(InputError, match="arcl-tune sweep"):
        load_search("s.yaml", Options())
