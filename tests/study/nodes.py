"""Machines made of namespaces. They reach one another, and have no route to anything else."""

import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

OWN_USERS = ["unshare", "--user", "--map-root-user"]
OWN_MACHINE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"]
IPS = {"head": "192.0.2.1", "worker": "192.0.2.2", "spare": "192.0.2.3"}
ADDRESS = f"{IPS['head']}:6379"
# Ray looks up the route to a public address even when it is told its own. The variable stops that,
# but also makes `ray start` refuse to join a cluster.
NO_ROUTE_LOOKUP = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
RAY = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main

ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: {ip!r}
main()
"""
SMALL_STORE = 100 * 2**20
AUTOSCALER_ADDRESS = "127.0.0.1:6379"


def can_make_nodes():
    trial = "mount -t tmpfs none /dev/shm && ip link add name one type veth peer name two"
    if not all(map(shutil.which, ("unshare", "nsenter", "ip", "mount", "hostname"))):
        return False
    return subprocess.run([*OWN_USERS, *OWN_MACHINE, "sh", "-c", trial]).returncode == 0


def guarded_environment(home):
    """No metadata probe, no usage report, no name server, and a fresh token."""
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    (home / "hosts").write_text(
        "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in IPS.items())
    )
    (home / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # without a scheme, nothing can be sent
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": "/dev/shm",  # each node's own, which goes when the node does
        "RAY_worker_niceness": "0",  # or other work on the machine starves the workers
        "RAY_enable_worker_prestart": "0",  # each would cost a second, and most would stay idle
        "RAY_prestart_worker_first_driver": "0",
    }


class Node:
    """Every process on it ends with its first one, which ends at the latest with this one."""

    def __init__(self, name, environment, head=None):
        self.name, self.ip, self.environment, self._head = name, IPS[name], environment, head
        self._holder = subprocess.Popen(
            [*(head._entering() if head else OWN_USERS), *OWN_MACHINE, "sh", "-c", "echo; read _"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._holder.stdout.readline()
        (self._first,) = psutil.Process(self._holder.pid).children()
        self.shell(
            f"hostname {name} && ip link set lo up && ip address add {self.ip} dev lo"
            " && mount -t tmpfs none /dev/shm && mount --bind ~/hosts /etc/hosts"
            " && mount --bind ~/nsswitch.conf /etc/nsswitch.conf"
        )
        if head:
            cable = f"ip link add name {name} type veth peer name head netns {self._first.pid}"
            subprocess.run([*head._entering("--net"), *cable.split()], check=True)
            for here, there in ((head, self), (self, head)):
                here.shell(
                    f"ip address add {here.ip} peer {there.ip} dev {there.name}"
                    f" && ip link set {there.name} up"
                )

    def start_ray(self, *options, **variables):
        role = [f"--address={ADDRESS}"] if self._head else ["--head", "--include-dashboard=false"]
        sizes = ["--num-cpus=1", "--num-gpus=0", f"--object-store-memory={SMALL_STORE}"]
        self._start(self.ip, [*role, *sizes, "--include-log-monitor=false", *options], variables)

    def start_autoscaler(self, worker, most, version=2, head_cpus=0, idle_minutes=5, **variables):
        """Start a head and Ray's single-machine autoscaler, whose workers also run on this node.

        `AutoscalingCluster` starts the same, but first ends every Ray that it can see.
        """
        from ray.autoscaler._private.fake_multi_node import node_provider as fake
        from ray.autoscaler._private.monitor import BASE_READONLY_CONFIG

        provider = {
            "type": "external",  # by its own name it needs a file that Ray's wheel lacks
            "module": f"{fake.__name__}.FakeMultiNodeProvider",
            "head_node_id": fake.FAKE_HEAD_NODE_ID,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        }
        sizes = {
            fake.FAKE_HEAD_NODE_TYPE: ({"CPU": head_cpus}, 0),
            "worker": (worker | {"object_store_memory": SMALL_STORE}, most),
        }
        config = BASE_READONLY_CONFIG | {
            "provider": provider,
            "max_workers": most,
            "idle_timeout_minutes": idle_minutes,
            "available_node_types": {
                name: {"resources": resources, "max_workers": count, "node_config": {}}
                for name, (resources, count) in sizes.items()
            },
        }
        (file := Path(self.environment["HOME"], "autoscaler.json")).write_text(json.dumps(config))
        options = ["--head", "--include-dashboard=false", f"--autoscaling-config={file}"]
        options += [
            f"--num-cpus={head_cpus}",
            "--num-gpus=0",
            f"--object-store-memory={SMALL_STORE}",
        ]
        variables |= {
            "RAY_FAKE_CLUSTER": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_enable_autoscaler_v2": str(int(version == 2)),
            "RAY_CLOUD_INSTANCE_ID": fake.FAKE_HEAD_NODE_ID,
        }
        self._start("127.0.0.1", options, variables)

    def _start(self, ip, options, variables):
        start = [sys.executable, "-c", RAY.format(ip=ip), "start", *options]
        log = Path(self.environment["HOME"], f"{self.name}.log")
        with log.open("w") as file:
            status = self.popen(start, NO_ROUTE_LOOKUP | variables, stdout=file, stderr=file).wait()
        assert status == 0, log.read_text()

    def shell(self, script, *arguments):
        assert self.popen(["sh", "-c", script, "-", *arguments]).wait() == 0

    def popen(self, command, variables=None, **options):
        entering = self._entering("--net", "--mount", "--uts", "--pid", f"--wdns={Path.cwd()}")
        environment = self.environment | (variables or {})
        return subprocess.Popen([*entering, *command], env=environment, text=True, **options)

    def kill(self):
        if self._holder.poll() is None:
            self._first.kill()
            self._holder.communicate()

    def _entering(self, *namespaces):
        target = f"--target={self._first.pid}"
        return ["nsenter", target, "--user", "--preserve-credentials", *namespaces]
