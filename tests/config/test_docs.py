"""The manual's tables and examples agree with the code."""

import re
from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml

from arcl_tune.config.defenses import DEFENSES
from arcl_tune.config.keys import KEYS, format_value
from arcl_tune.config.learners import LEARNERS
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.resolve import resolve
from arcl_tune.config.section import Text
from arcl_tune.config.settings import COMPONENTS
from arcl_tune.config.study_file import TOP_LEVEL_KEYS, Options, load_search, load_sweep, load_train
from arcl_tune.errors import InputError

DOCS = Path(__file__).parents[2] / "docs"


def table(page, heading):
    section = re.split(r"^#+ ", (DOCS / page).read_text().partition(heading)[2], flags=re.M)[0]
    section = re.search(r"(^\|.*\n)+", section, flags=re.M)[0]
    rows = re.findall(r"^\| `(\S+)` \|(.*)\|$", section, flags=re.M)
    return {key: [cell.strip() for cell in cells.split("|")] for key, cells in rows}


def test_every_setting_is_listed_with_its_default_and_values():
    listed = table("settings.md", "# Settings")
    assert listed.keys() == KEYS.keys()
    everything_on = {f"{component}.enabled": True for component in COMPONENTS}
    switched = [{"learner.name": name} for name in LEARNERS] + [
        {"defense.name": n} for n in DEFENSES
    ]
    runs = [resolve("quick", switch) for switch in ({}, *switched)]
    runs.append(resolve("quick", everything_on | {"lider.targets": "learned"}))
    runs.append(resolve("quick", everything_on | {"lider.targets": "constant"}))
    runs.append(resolve("quick", {"data.name": "npz"}))
    for key, (default, meaning) in listed.items():
        assert all(f"`{word}`" in meaning for word in (KEYS[key].text or Text(())).words)
        if default.startswith("`"):
            assert default == f"`{format_value(next(run[key] for run in runs if key in run))}`"


def test_the_preset_table():
    listed = table("presets.md", "# Presets")
    assert listed.keys() == {key for values in PRESETS.values() for key in values}
    for key, cells in listed.items():
        for preset, cell in zip(PRESETS, cells, strict=True):
            assert resolve(preset, {}).get(key) == (
                KEYS[key].parse(cell.strip("`")) if cell else None
            )


def test_the_table_of_learners_defaults():
    listed = table("presets.md", "## Each learner's defaults")
    for learner in LEARNERS:
        cells = [*listed[learner], listed[learner][-1], listed[learner][-1]]
        for preset, cell in zip(PRESETS, cells, strict=True):
            values = resolve(preset, {"learner.name": learner})
            keys = [k for k in ("train.lr", "learner.w_logits", "learner.w_labels") if k in values]
            assert [float(n) for n in re.findall(r"[\d.]+", cell)] == [values[key] for key in keys]


def test_the_table_of_combinations():
    listed, parts = table("methods.md", "## What combines"), [*DEFENSES, *COMPONENTS]
    assert f"| learner | `{'` | `'.join(parts)}` |" in (DOCS / "methods.md").read_text()
    assert list(listed) == list(LEARNERS)
    for learner, cells in listed.items():
        for part, cell in zip(parts, cells, strict=True):
            switch = {"defense.name": part} if part in DEFENSES else {f"{part}.enabled": True}
            with nullcontext() if cell == "✓" else pytest.raises(InputError, match="cannot take"):
                load_train({"fixed": {"learner.name": learner} | switch}, Options())


@pytest.mark.parametrize(
    ("heading", "models"), [("## Learners", LEARNERS), ("## Defenses", DEFENSES)]
)
def test_each_methods_own_settings_are_listed(heading, models):
    listed = table("methods.md", heading)
    assert list(listed) == list(models)
    for name, model in models.items():
        assert {"name", *re.findall(r"`(\w+)`", listed[name][-1])} == model.model_fields.keys()


def test_every_link_has_its_target():
    for page in (DOCS.parent / "README.md", *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), flags=re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_study_file_page():
    assert table("study-files.md", "# Study files").keys() == set(TOP_LEVEL_KEYS)
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "study-files.md").read_text(), re.S)[1]
    Path("example.yaml").write_text(example)
    assert load_search("example.yaml", Options()).fixed["threat.eps"] == 32 / 255
    sweep = re.findall(r"```yaml\n(.*?)```", (DOCS / "study-files.md").read_text(), re.S)[1]
    Path("sweep.yaml").write_text(sweep)
    assert load_sweep("sweep.yaml", Options()).trials == 2 + 4 + 1
    texts = re.findall(r"```yaml\n(.*?)```", (DOCS / "study-files.md").read_text(), re.S)[2:]
    methods, bounded = (load_search(yaml.safe_load(text), Options()) for text in texts)
    assert [len(keys) for keys in methods.searched_by.values()] == [1, 2, 1]
    assert bounded.constraints["val/class_il/clean_faa"].min == 40
