"""Several machines, each a network namespace in which its own name is a loopback."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

JOIN = """
import os, torch
from spirit.training.runtime.devices import Device
from spirit.training.runtime.processes import joining
with joining(Device(torch.device("cpu"), False)) as processes:
    print(processes.gather(os.environ.get("GLOO_SOCKET_IFNAME")))
"""
# The first machine is this shell's namespace, and a pair of cables joins it to the second.
CLUSTER = """
set -e
hostname localhost
export WORLD_SIZE=2 MASTER_PORT=29500
ip link set lo up
unshare --net bash -ec 'touch made; until [ -e joined ]; do sleep 0.05; done
    ip link set lo up; ip address add 192.0.2.2/24 dev second; ip link set second up
    RANK=1 MASTER_ADDR=192.0.2.1 timeout 120 {python} join.py >other' &
until [ -e made ]; do sleep 0.05; done
ip link add first type veth peer name second netns $!
ip address add 192.0.2.1/24 dev first
ip link set first up
touch joined
RANK=0 MASTER_ADDR=127.0.1.1 timeout 120 {python} join.py
wait $!
"""
ISOLATED = ["unshare", "--map-root-user", "--net", "--uts"]


@pytest.mark.slow
def test_machines_whose_names_are_loopbacks_reach_each_other(monkeypatch):
    trial = [*ISOLATED, "ip", "link", "add", "first", "type", "veth", "peer", "name", "second"]
    if not shutil.which("unshare") or subprocess.run(trial, capture_output=True).returncode:
        pytest.skip("needs network namespaces, and iproute2")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    Path("join.py").write_text(JOIN)
    script = CLUSTER.format(python=shlex.quote(sys.executable))
    done = subprocess.run([*ISOLATED, "bash", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "['first', 'second']"
