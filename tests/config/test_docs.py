"""The manual's tables and examples agree with the code."""

import re
from pathlib import Path

from arcl_tune.config.keys import KEYS, format_value
from arcl_tune.config.presets import PRESETS
from arcl_tune.config.resolve import resolve
from arcl_tune.config.study_file import TOP_LEVEL_KEYS, Options, load_search

DOCS = Path(__file__).parents[2] / "docs"


def table(page, heading):
    section = re.split(r"^#+ ", (DOCS / page).read_text().partition(heading)[2], flags=re.M)[0]
    rows = re.findall(r"^\| `(\S+)` \|(.*)\|$", section, flags=re.M)
    return {key: [cell.strip() for cell in cells.split("|")] for key, cells in rows}


def test_every_setting_is_listed_with_its_default_and_values():
    listed = table("settings.md", "# Settings")
    assert listed.keys() == KEYS.keys()
    defaults = {"learner.name": "er", "defense.name": "at"}
    for key, (default, meaning) in listed.items():
        assert all(f"`{choice}`" in meaning for choice in KEYS[key].choices)
        if default.startswith("`"):
            assert default == f"`{format_value(defaults.get(key, KEYS[key].info.default))}`"


def test_the_preset_table():
    listed = table("settings.md", "## Presets")
    assert listed.keys() == PRESETS["quick"].values.keys()
    for key, cells in listed.items():
        for preset, cell in zip(PRESETS, cells, strict=True):
            assert KEYS[key].parse(cell.strip("`")) == resolve(preset, {})[key]


def test_the_study_file_page():
    assert table("study-files.md", "# Study files").keys() == set(TOP_LEVEL_KEYS)
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "study-files.md").read_text(), re.S)[1]
    Path("example.yaml").write_text(example)
    assert load_search("example.yaml", Options()).fixed["threat.eps"] == 32 / 255
