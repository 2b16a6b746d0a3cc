"""Commands whose processes are killed or interrupted."""

import subprocess
import sys

from tests.study.disruptions import FAULTS, disrupt
from tests.study.helpers import root_with_store

SWALLOWING = """
import signal, time
from arcl_tune.cli import main

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def command(prog_name):
    try:
        Finalised()
        time.sleep(60)
        print("went on")
    finally:
        time.sleep(1.5)
        print("tidied up")

main.app = command
main.main()
"""


def test_a_signal_that_python_swallows_still_stops_the_command_and_lets_it_tidy_up():
    done = subprocess.run([sys.executable, "-c", SWALLOWING], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (143, "tidied up\n")


def test_each_kind_of_kill_leaves_a_search_as_an_unbroken_one(tmp_path):
    root = root_with_store(tmp_path)
    unbroken, *disrupted = disrupt(root, len(FAULTS), seed=1, options=["--no-report"], beside=False)
    assert len(unbroken) == 10 and disrupted
    assert all(outcome == unbroken for outcome in disrupted)
