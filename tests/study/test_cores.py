"""OpenMP's binding of threads to cores, in processes that have loaded torch's own library."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from arcl_tune.study.ray import cores
from arcl_tune.study.ray.launch import Launch
from arcl_tune.study.ray.parent import _environment

OPENMP = next(Path(find_spec("torch").origin).parent.glob("lib/libgomp*"), None)
SCRIPT = """
import ctypes, json, os, runpy, subprocess, sys

module, openmp, allowed, unbinds_first = sys.argv[1:]
os.sched_setaffinity(0, json.loads(allowed))
cores, seen = runpy.run_path(module), {}
if unbinds_first:
    cores["unbind"]()
ctypes.CDLL(openmp)
seen["loaded"] = sorted(os.sched_getaffinity(0))
with cores["unbound"]():
    seen["unbound"] = sorted(os.sched_getaffinity(0))
seen["after"] = sorted(os.sched_getaffinity(0))
cores["unbind"]()
print(json.dumps(seen | {"freed": sorted(os.sched_getaffinity(0))}))
"""
ALL = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
pytestmark = pytest.mark.skipif(len(ALL) < 2 or not OPENMP, reason="needs two cores and libgomp")


def affinities(variables, allowed=ALL, unbinds_first=""):
    command = [sys.executable, "-c", SCRIPT, cores.__file__, OPENMP, str(allowed), unbinds_first]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


@pytest.mark.parametrize(
    "variables",
    [
        {"OMP_PROC_BIND": "close"},
        {"OMP_PLACES": "threads"},
        {"GOMP_CPU_AFFINITY": " ".join(map(str, ALL))},
    ],
)
def test_the_cores_are_found_again_after_openmp_has_bound_the_thread(variables):
    seen = affinities(variables)
    assert len(seen["loaded"]) < len(ALL) and seen["after"] == seen["loaded"]
    assert seen["unbound"] == seen["freed"] == ALL


def test_a_worker_is_not_bound_by_its_nodes_variables():
    assert affinities({"OMP_PROC_BIND": "close"}, unbinds_first="yes")["loaded"] == ALL


def test_a_schedulers_pinning_stays():
    seen = affinities({"OMP_PROC_BIND": "close"}, allowed=ALL[-1:])
    assert seen["unbound"] == seen["freed"] == ALL[-1:]


def test_ray_does_not_inherit_the_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("OMP_PROC_BIND", "close")
    monkeypatch.setenv("KMP_AFFINITY", "compact")
    assert (
        not {"OMP_PROC_BIND", "KMP_AFFINITY"} & _environment(Launch(tmp_path, {}), tmp_path).keys()
    )
