import json
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from arcl_tune.analysis.rows import to_csv
from tests.study.helpers import COMMAND, Bench, cli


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
    process = cli(*arguments)
    assert process.returncode == 2 and cause in process.stderr and "Traceback" not in process.stderr


def test_init_keeps_a_users_edits():
    assert cli("init", "work").stdout.count("wrote") == 21
    edited = Path("work/search_spaces/aflc_alpha.yaml")
    edited.write_text("mine")
    assert cli("init", "work").stdout.count("kept") == 21 and edited.read_text() == "mine"


def test_csv_text_is_never_a_formula():
    row = dict.fromkeys(["trial", "variant", "seed", "status", "finished_at", "seconds"], 0)
    row |= {"error": "=cmd()", "params": {}, "metrics": {"forgetting": -3.0}, "settings": {}}
    row["attacks"] = {}
    assert to_csv([row]).splitlines()[1].endswith(",'=cmd(),-3.0")


def test_ui_rebuilds_the_store_and_serves_it_on_loopback(tmp_path):
    Bench(tmp_path / "a b?").run()
    ui = psutil.Popen([*COMMAND, "ui", "a b?/small"], stdout=subprocess.PIPE, text=True)
    try:
        base, experiment = re.search(
            r"(http\S+)/#/experiments/(\d+)", ui.stdout.readline()
        ).groups()
        request = urllib.request.Request(
            f"{base}/api/2.0/mlflow/runs/search",
            json.dumps({"experiment_ids": [experiment]}).encode(),
            {"Content-Type": "application/json"},
        )
        runs = json.load(urllib.request.urlopen(request))["runs"]
        names = {run["info"]["run_name"] for run in runs}
        assert names == {"trial 0: aflc.alpha=3.5", "trial 0, seed 0"}
        family = ui.children(recursive=True)
        assert {c.laddr.ip for p in family for c in p.net_connections()} == {"127.0.0.1"}
    finally:
        ui.terminate()
    assert ui.wait(30) == 143
    assert not psutil.wait_procs(family, timeout=30)[1]
