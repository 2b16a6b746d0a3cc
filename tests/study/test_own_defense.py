"""The manual's MART, from a file outside the package, in a search on Ray."""

import json
import re
from itertools import product
from pathlib import Path

import pytest
import torch

import arcl_tune
from tests.manual import EXAMPLES, save_examples

pytestmark = pytest.mark.usefixtures("unmirrored")

GUARDS = {"plain": {}, "guarded": {"aflc.enabled": True, "raer.enabled": True, "raer.rho": 2}}
DEFENSES = {"ours": "mart", "theirs": "my_defense:Mart"}
CELLS = list(product(["er", "derpp", "xder"], GUARDS))


def test_a_users_mart_gives_the_built_in_result_bit_for_bit_even_after_a_hang(tmp_path, capsys):
    save_examples()
    noise = "return small_noise("
    in_the_callers_folders = (
        "from pathlib import Path; assert Path('my_policy.py').exists(); "
        f"assert str(Path.home()) == {str(Path.home())!r}; import time; "
        f"Path('hung').exists() or (Path('hung').touch(), time.sleep(9999)); {noise}"
    )
    Path("my_defense.py").write_text(
        EXAMPLES["my_defense.py"].replace(noise, in_the_callers_folders)
    )
    assert "Path.home" in Path("my_defense.py").read_text()
    variants = {
        f"{learner}_{guard}_{whose}": {"learner.name": learner, "defense.name": name}
        | GUARDS[guard]
        for (learner, guard), (whose, name) in product(CELLS, DEFENSES.items())
    }
    fixed = {"data.tasks": [6, 4], "data.train_per_class": 8, "data.eval_per_class": 2}
    fixed |= {"train.epochs": 2, "threat.train_steps": 2}
    study = {"name": "mart", "fixed": fixed, "variants": variants, "trials": 1, "seeds": [0]}
    study |= {"space": {"defense.beta": {"low": 1, "high": 9}}, "stall_minutes": 0.15}
    arcl_tune.search(study | {"start": [{"defense.beta": 3.5}]}, report=False)
    printed = capsys.readouterr().err
    assert re.search(r"_theirs .* stalled: .*\(at .*my_defense\.py:\d+\).* tried again", printed)
    assert re.search(r"Device: cpu.*, in float32\. 1 run at once", printed)

    ends = {}
    for file in (tmp_path / "studies/mart/trials").glob("*.json"):
        trial = json.loads(file.read_text())
        folder = tmp_path / "studies/mart/runs" / f"{trial['fingerprint']}-seed0"
        run, state = json.loads((folder / "run.json").read_text()), torch.load(folder / "final.pt")
        weights = b"".join(weight.numpy().tobytes() for weight in state["network"].values())
        ends[trial["variant"]] = weights, state["memory"]["buffer"]["rows"].tolist(), run["metrics"]
        assert run["settings"]["defense.beta"] == 3.5
        is_theirs = trial["variant"].endswith("theirs")
        assert len(run["tasks"][1]["scalars"].get("divergence", [])) == 2 * is_theirs
    for learner, guard in CELLS:
        assert ends[f"{learner}_{guard}_ours"] == ends[f"{learner}_{guard}_theirs"]
    assert len({weights for weights, *_ in ends.values()}) == len(CELLS)
