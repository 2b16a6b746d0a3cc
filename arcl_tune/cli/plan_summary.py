"""What `plan` prints."""

import shutil
from collections import Counter
from pathlib import Path

import psutil
from rich.filesize import decimal

from arcl_tune.study.plan.estimate import Plan
from arcl_tune.study.setup.sharing import named_donors
from arcl_tune.text import counted, format_duration


def print_plan(plan: Plan, root: Path) -> None:
    root = root.expanduser().absolute()
    free_disk = shutil.disk_usage(next(p for p in (root, *root.parents) if p.exists())).free
    runs = f"{plan.runs:,} in {counted(plan.trials, 'trial')}"
    if plan.runs_left != plan.runs:
        left = round(plan.runs_left)
        runs += f", of which about {left:,} {'is' if left == 1 else 'are'} left to train"
    shared = Counter(plan.shared_runs)
    unit = "GPU" if plan.run_gpu_bytes else "core"
    lines = {
        "runs": runs,
        "shared": f"{counted(shared.total(), 'run')} to take from {named_donors(shared)}",
        "code": f"changed since it trained {counted(plan.changed_runs, 'run')}; "
        "--retrain would add that many to the cost below",
        "device": f"{plan.device} in {plan.precision}, {counted(plan.slots, 'run')} at a time",
        "precision": plan.precision_reason,
        "one run": format_duration(plan.run_seconds),
        "compute": f"{plan.device_hours:,.{3 if plan.device_hours < 1 else 1}f} {unit}-hours",
        "wall time": format_duration(plan.wall_seconds),
        "memory": f"{_size(plan.memory_bytes)} of {_size(psutil.virtual_memory().total)} here; "
        f"a run takes {_size(plan.run_memory_bytes)}"
        + (f", and {_size(plan.run_gpu_bytes)} on its GPU" if plan.run_gpu_bytes else ""),
        "disk": f"{_size(plan.disk_bytes)} of {_size(free_disk)} free",
    }
    is_shown = {"shared": bool(shared), "code": bool(plan.changed_runs)}
    for name, text in lines.items():
        if text and is_shown.get(name, True):
            print(f"{name:10} {text}")


def _size(count: float) -> str:
    return decimal(round(count))
