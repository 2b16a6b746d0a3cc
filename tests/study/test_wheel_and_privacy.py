"""The README's first search, from the built wheel and away from the checkout.

It is traced inside a network namespace, from which nothing could leave anyway.
"""

import ipaddress
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.study.helpers import SMALL

CHECKOUT = Path(__file__).parents[2]
LOOPBACK_UP = 'ip link set lo up && exec "$@"'
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", LOOPBACK_UP, "-"]
NETWORK_CALLS = "connect,bind,sendto,sendmsg,sendmmsg"
TRACED = [*ISOLATED, "strace", "-f", "--seccomp-bpf", "-o", "trace", "-e", NETWORK_CALLS]
# MLflow is silent under CI and pytest by itself, which would hide a missing guard.
SILENCING_MLFLOW = ("MLFLOW_DISABLE_TELEMETRY", "CI", "PYTEST_CURRENT_TEST")


def can_trace(folder):
    has_tools = all(map(shutil.which, ("unshare", "ip", "strace")))
    return has_tools and subprocess.run([*TRACED, "true"], cwd=folder).returncode == 0


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    work, home, environment = map(tmp_path_factory.mktemp, ("work", "home", "environment"))
    variables = {
        "HOME": str(home),
        "PYTHONPATH": str(CHECKOUT / "tests" / "startup"),
        "TESTS_DEFER_COMPILER": "",  # these workers import all that a user's do
        "RAY_TMPDIR": "/tmp/é",  # Ray's sockets cannot go there
    }

    def run(*command, unset=()):
        kept = {name: value for name, value in os.environ.items() if name not in unset}
        done = subprocess.run(
            command, cwd=work, env=kept | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", CHECKOUT)
    venv.create(environment, symlinks=True)
    python, command = environment / "bin" / "python", environment / "bin" / "arcl-tune"
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", *work.glob("*.whl"))
    # This lends it the dependencies but not the checkout, since .pth files do not chain.
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    assert str(CHECKOUT) not in run(python, "-c", "import sys; print(*sys.path)").split()

    run(command, "init")
    search = [command, "search", "search_spaces/aflc_alpha.yaml", "--trials=2", "--seeds=0,1"]
    search += [f"--set={key}={value}" for key, value in SMALL.items()]
    if is_traced := can_trace(work):
        run(*TRACED, *search, unset=SILENCING_MLFLOW)
    else:
        run(*search)
    rows = json.loads(run(command, "export", "studies/aflc_alpha"))
    return SimpleNamespace(work=work, home=home, packages=packages, rows=rows, is_traced=is_traced)


def test_init_and_a_search_work_from_the_wheel(installed):
    shipped = {file.name for file in (CHECKOUT / "search_spaces").glob("*.yaml")}
    assert {file.name for file in (installed.work / "search_spaces").iterdir()} == shipped
    assert [row["status"] for row in installed.rows] == ["finished"] * 4
    assert "aflc.alpha" in (installed.work / "studies/aflc_alpha/report/index.html").read_text()


def test_the_wheel_has_every_file_of_the_packages(installed):
    tracked = {
        file.relative_to(CHECKOUT)
        for package in ("arcl_tune", "trainables")
        for file in (CHECKOUT / package).rglob("*.*")
        if file.suffix != ".pyc"
    }
    assert not [file for file in tracked if not (installed.packages / file).exists()]


def addresses(trace):
    found = map(ipaddress.ip_address, re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace))
    return {getattr(address, "ipv4_mapped", None) or address for address in found}


def test_the_trace_reader_sees_both_address_families():
    trace = 'connect(3, {sin_addr=inet_addr("192.0.2.1")}) bind(4, {inet_pton(AF_INET6, "::", &a)})'
    assert [address.is_loopback for address in addresses(trace)] == [False, False]


def test_a_local_search_binds_and_connects_to_loopback_only(installed):
    if not installed.is_traced:
        pytest.skip("needs strace, iproute2 and leave to make a network namespace")
    used = addresses((installed.work / "trace").read_text())
    assert used and all(address.is_loopback for address in used), used
    assert not list(installed.home.glob("*ray*"))
