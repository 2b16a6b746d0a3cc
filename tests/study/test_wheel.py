"""The built wheel, in an environment of its own, away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.study.helpers import SMALL

CHECKOUT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_init_and_a_search_work_from_the_wheel(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "tests" / "startup"))
    pip, home = (sys.executable, "-m", "pip"), tmp_path / "environment"
    run(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", CHECKOUT)
    venv.create(home, symlinks=True)
    python, command = home / "bin" / "python", home / "bin" / "arcl-tune"
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # This lends it the dependencies but not the checkout, since .pth files do not chain.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(CHECKOUT) not in run(python, "-c", "import sys; print(*sys.path)").split()

    monkeypatch.setenv("RAY_TMPDIR", "/tmp/é")  # Ray's sockets cannot go there
    run(command, "init")
    shipped = {file.name for file in (CHECKOUT / "search_spaces").glob("*.yaml")}
    assert {file.name for file in Path("search_spaces").iterdir()} == shipped
    small = [f"--set={key}={value}" for key, value in SMALL.items()]
    run(command, "search", "search_spaces/aflc_alpha.yaml", "--trials=2", "--seeds=0,1", *small)
    rows = json.loads(run(command, "export", "studies/aflc_alpha"))
    assert [row["status"] for row in rows] == ["finished"] * 4
    assert "aflc.alpha" in Path("studies/aflc_alpha/report/index.html").read_text()
    tracked = {
        file.relative_to(CHECKOUT)
        for package in ("arcl_tune", "trainables")
        for file in (CHECKOUT / package).rglob("*.*")
        if file.suffix != ".pyc"
    }
    assert not [file for file in tracked if not (packages / file).exists()]
