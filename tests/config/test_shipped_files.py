from pathlib import Path

import pytest

from arcl_tune.api.init import SHIPPED_STUDY_FILES
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.study_file import Options, load_search, load_sweep

FILES = sorted(SHIPPED_STUDY_FILES.glob("*.yaml"))


def load(file, preset):
    options = Options(preset=preset, overrides={} if preset == "quick" else {"data.path": "."})
    return (load_sweep if "arcl-tune sweep" in file.read_text() else load_search)(file, options)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_file_loads_on_every_preset(preset):
    specs = [load(file, preset) for file in FILES]
    assert len(specs) == 21
    assert all(1 < spec.trials <= spec.point_count and len(spec.seeds) == 3 for spec in specs)


@pytest.mark.parametrize(
    ("name", "preset", "rows", "sizes"),
    [
        ("mi_learners", "cifar10", 20, {None, 200, 5120}),
        ("mi_defenses", "cifar10", 14, {200, 5120}),
        ("mi_defenses", "cifar100", 14, {500, 2000}),
        ("mi_datasets", "tiny_imagenet", 4, {200, 5120}),
        ("mi_other_learners", "cifar10", 8, {200}),
        ("ablation_components", "cifar10", 6, {200}),
        ("lider_learners", "cifar100_lider", 20, {500, 2000}),
        ("lider_learners", "mini_imagenet", 20, {2000, 5000}),
        ("lider_stream", "cub200", 8, {400, 1000}),
        ("lider_poisoning", "cifar100_lider", 8, {500}),
    ],
)
def test_a_sweep_has_the_rows_and_buffer_sizes_of_its_published_table(name, preset, rows, sizes):
    cells = load(SHIPPED_STUDY_FILES / f"{name}.yaml", preset).branch_settings()
    assert len({str(values) for values in cells}) == len(cells) == rows
    assert {values.get("buffer.size") for values in cells} == sizes


def test_the_manual_lists_every_file():
    manual = (Path(__file__).parents[2] / "docs" / "study-files.md").read_text()
    assert [file.stem for file in FILES if f"`{file.stem}`" not in manual] == []


def test_every_search_of_alpha_covers_both_signs():
    spaces = [load(file, "quick").space for file in FILES]
    assert [s["aflc.alpha"].extremes for s in spaces if "aflc.alpha" in s] == [(-5, 7)] * 4


def test_a_paper_sweep_has_alpha_0_with_the_future_prior_and_the_papers_without():
    alphas = {}
    for file in FILES:
        if (spec := load(file, "cifar10")).kind == "sweep":
            for values in spec.branch_settings():
                if values["aflc.enabled"]:
                    rows = alphas.setdefault((file.stem, values["aflc.future"]), set())
                    rows.add(values["aflc.alpha"])
    assert alphas == {
        ("ablation_components", "mean"): {0},
        ("ablation_components", "zero"): {3.5},
        ("mi_alpha", "zero"): {0, 3.5, 7},
        ("mi_datasets", "mean"): {0},
        ("mi_defenses", "mean"): {0},
        ("mi_other_learners", "mean"): {0},
    }
