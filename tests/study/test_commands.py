"""The command line: bad input, and the commands that start no Ray."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
from pytest import approx

from arcl_tune.analysis.rows import to_csv
from tests.core.helpers import trained
from tests.study.helpers import SMALL, cli, cli_process

CHECKOUT = Path(__file__).parents[2]
SET_SMALL = [f"--set={key}={value}" for key, value in SMALL.items()]


def test_a_bad_file_is_refused_before_any_heavy_import():
    Path("bad.yaml").write_text("fixed:\n  aflc.enabled: true\nspace:\n  aflc.alpah: [1, 2]\n")
    command = [sys.executable, "-X", "importtime", "-m", "arcl_tune", "search", "bad.yaml"]
    process = subprocess.run(command, capture_output=True, text=True)
    *imports, error = process.stderr.splitlines()
    assert error == "error: bad.yaml:4: space.aflc.alpah: unknown key; did you mean aflc.alpha?"
    assert (process.returncode, process.stdout) == (2, "") and not Path("studies").exists()
    loaded = {line.split()[-1] for line in imports}
    assert "yaml" in loaded
    assert not loaded & {"torch", "ray", "mlflow", "optuna", "sklearn", "pandas"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["search", "missing.yaml"], "missing.yaml: No such file"),
        (["train", "--set", "train.lr"], "expected KEY=VALUE"),
        (["train", "--set", "train.lr=1", "--set", "train.lr=2"], "given twice"),
        (["train", "--set", "defense.beta=3"], "set defense.name: trades"),
        (["status", "nowhere"], "not a study folder"),
        (["export", ".", "--format", "xml"], "choose from json, csv"),
        (["ui"], "no study under"),
    ],
)
def test_bad_input_has_status_2(arguments, cause):
    process = cli_process(*arguments)
    assert process.returncode == 2 and cause in process.stderr and "Traceback" not in process.stderr


def test_init_copies_the_shipped_files_and_keeps_a_users_edits():
    def files_that_init(verb):
        lines = map(str.split, cli("init", "work").stdout.splitlines())
        return {words[-1] for words in lines if words[:1] == [verb]}

    shipped = {file.relative_to(CHECKOUT) for file in CHECKOUT.glob("search_spaces/*.yaml")}
    expected = {f"work/{file}" for file in (*shipped, "slurm.sbatch")}
    assert files_that_init("wrote") == expected
    edited = Path("work/search_spaces/aflc_alpha.yaml")
    edited.write_text("mine")
    assert files_that_init("kept") == expected and edited.read_text() == "mine"


def test_train_json_prints_only_the_row_of_the_run_that_the_core_trains():
    command = ("train", *SET_SMALL, "--set=buffer.size=30", "--seed=3", "--name=one", "--json")
    done = cli(*command)
    row = json.loads(done.stdout)
    assert (done.exit_code, row["status"], row["seed"]) == (0, "finished", 3)
    results = trained(SMALL | {"buffer.size": 30}, seed=3).results
    for name in ("class_il/clean", "class_il/robust", "task_il/clean", "task_il/robust"):
        assert row["matrices"][f"val/{name}"] == [result.accuracies[name] for result in results]
        assert row["metrics"][f"val/{name}_faa"] == approx(fmean(results[-1].accuracies[name]))
    assert json.loads(cli("export", "studies/one").stdout) == [row]
    assert cli(*command).stdout == done.stdout  # with the same finished_at


def test_train_json_of_a_diverged_run_is_a_row_and_status_1():
    done = cli("train", *SET_SMALL, "--set=train.lr=1e20", "--json")
    row = json.loads(done.stdout, parse_constant=pytest.fail)  # NaN is not JSON
    assert (done.exit_code, row["status"], row["metrics"]) == (1, "diverged", {})


def test_a_plugins_prints_stay_out_of_the_json():
    Path("loud.py").write_text(
        "from arcl_tune.plugin import Sgd\n"
        "class Loud(Sgd):\n"
        "    def end_task(self): print('ended')\n"
    )
    done = cli("train", *SET_SMALL, "--set=learner.name=loud:Loud", "--json")
    assert json.loads(done.stdout)["status"] == "finished" and "ended" in done.stderr


def test_csv_text_is_never_a_formula():
    row = dict.fromkeys(["trial", "variant", "seed", "status", "finished_at", "seconds"], 0)
    row |= {"error": "=cmd()", "params": {}, "metrics": {"forgetting": -3.0}, "settings": {}}
    row |= {"robustness": []}
    row |= {
        "attacks": {},
        "reused_from": "+study",
        "first_task_from": None,
        "model": None,
        "dropped": None,
        "feasible": None,
    }
    assert to_csv([row]).splitlines()[1].endswith(",'=cmd(),'+study,,,,,-3.0")
