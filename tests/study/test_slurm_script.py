"""slurm.sbatch on two nodes, with stand-ins for Slurm's and Ray's commands."""

import os
import subprocess
from pathlib import Path

import arcl_tune

STAND_INS = {
    "scontrol": """case $* in
        *hostnames*) tr , "\\n" <<<"$3" ;;
        *job*) echo "   NumNodes=2 NumCPUs=8
   JOB_GRES=gpu:a100:7,gpu:v100:1
     Nodes=one CPU_IDs=0-3 Mem=0 GRES=gpu:a100:5(IDX:0-4)
     Nodes=two CPU_IDs=0-3 Mem=0 GRES=gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2)" ;;
        *) echo NodeAddr=two ;;
    esac""",
    "python": """case $* in
        *route*) echo 192.0.2.1 1234 ;;
        "- "*) until [[ -e step ]]; do sleep 0.05; done ;;
        *) echo text ;;
    esac""",
    "ray": 'mkdir "$HOME/ray" && echo head:1 >"$HOME/ray/ray_current_cluster" && exec sleep 600',
    "srun": "echo $* >options && env >variables && mv variables step",
    "scancel": "",
    "arcl-tune": "env >command",
}
JOB = {
    "SLURM_JOB_ID": "7",
    "SLURM_JOB_NUM_NODES": "2",
    "SLURM_JOB_NODELIST": "one,two",
    "SLURMD_NODENAME": "one",
    "SLURM_CPUS_ON_NODE": "4",
}
REQUEST = {
    "SLURM_GPUS": "8",
    "SLURM_GPUS_ON_NODE": "5",
    "SLURM_GPUS_PER_TASK": "4",
    "SLURM_GPU_BIND": "closest",
    "SLURM_NTASKS": "2",
    "SLURM_NTASKS_PER_GPU": "1",
    "SLURM_CPUS_PER_GPU": "2",
    "SLURM_CPU_BIND": "mask_cpu:0x1",
    "SLURM_MEM_PER_GPU": "1000",
    "SLURM_TRES_PER_TASK": "gres/gpu:4",
    "CUDA_VISIBLE_DEVICES": "0,1,2,3,4",
}


def variables_of(file):
    return dict(line.partition("=")[::2] for line in Path(file).read_text().splitlines())


def test_a_step_on_one_node_does_not_ask_for_what_the_whole_job_has():
    Path("bin").mkdir()
    for name, script in STAND_INS.items():
        Path("bin", name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        Path("bin", name).chmod(0o755)
    path = {"PATH": f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}"}
    script = Path(arcl_tune.__file__).with_name("slurm.sbatch")
    subprocess.run(["bash", script, "sweep"], env=path | JOB | REQUEST, check=True, timeout=120)
    step = variables_of("step")
    assert not step.keys() & REQUEST.keys()
    assert " --gres=gpu:3 " in Path("options").read_text()
    assert JOB.items() <= step.items() and step["RAY_AUTH_TOKEN"]
    assert REQUEST.items() <= variables_of("command").items()
