"""A local search is traced inside a network namespace, from which nothing could leave anyway."""

import ipaddress
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.study.helpers import COMMAND, write_study_file

ISOLATED = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
TRACED = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-o",
    "trace",
    "-e",
    "connect,bind,sendto,sendmsg,sendmmsg",
]


def addresses(trace):
    found = map(ipaddress.ip_address, re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace))
    return {getattr(address, "ipv4_mapped", None) or address for address in found}


def test_the_trace_reader_sees_both_address_families():
    trace = 'connect(3, {sin_addr=inet_addr("192.0.2.1")}) bind(4, {inet_pton(AF_INET6, "::", &a)})'
    assert [address.is_loopback for address in addresses(trace)] == [False, False]


def test_a_local_search_binds_and_connects_to_loopback_only(tmp_path, monkeypatch):
    tools = all(map(shutil.which, ("unshare", "ip", "strace")))
    if not tools or subprocess.run([*ISOLATED, *TRACED, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and leave to make a network namespace")
    # MLflow is silent under CI and pytest by itself, which would hide a missing guard.
    for name in ("MLFLOW_DISABLE_TELEMETRY", "CI", "PYTEST_CURRENT_TEST"):
        monkeypatch.delenv(name, raising=False)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    search = [*COMMAND, "search", write_study_file(tmp_path / "small.yaml"), "--trials", "1"]
    subprocess.run([*ISOLATED, *TRACED, *search], check=True)
    used = addresses(Path("trace").read_text())
    assert used and all(address.is_loopback for address in used), used
    assert not list(home.glob("*ray*"))
