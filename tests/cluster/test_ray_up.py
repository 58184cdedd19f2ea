"""The way of docs/cluster.md, from `ray up` to `ray down`, on hosts with real sshd."""

import re
import shutil
import subprocess
import sys

import pytest

import hosts
import raybow
from hosts import HOME, ROOT, SHARED, USER
from toolbox import SMALL, copy_checkout, flags, status, wait_for

WHY_NOT = hosts.why_not("sshd", "ssh", "rsync")
pytestmark = [
    pytest.mark.cluster,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(WHY_NOT is not None, reason=str(WHY_NOT)),
]

SIMULATOR = """
from pathlib import Path

import toy_envs


def make():
    assert Path("rules.txt").read_text() == "follow the sign"
    return toy_envs.Signpost()
"""


@pytest.fixture
def network(tmp_path):
    with hosts.Network(tmp_path) as network:
        yield network
    shutil.rmtree(network.shared)  # Gigabytes, which pytest would keep.


def add_machines(network):
    """Three machines that have Python and a folder of wheels. They share caches, to save time."""
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
    subprocess.run([*pip, "-r", ROOT / "requirements.txt", "-w", network.shared / "wheels"], check=True)
    (network.shared / "uv.toml").write_text(
        f'no-index = true\nfind-links = ["{SHARED}/wheels"]\n'
        f'cache-dir = "{SHARED}/uv"\nlink-mode = "symlink"\n'
    )
    variables = {
        "PIP_NO_INDEX": "1",
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_FIND_LINKS": f"{SHARED}/wheels",
        "UV_CONFIG_FILE": f"{SHARED}/uv.toml",
        "PYTHONPYCACHEPREFIX": f"{SHARED}/bytecode",
    }
    return [network.add_host(name, checkout=False, **variables) for name in ("head", "worker1", "worker2")]


def fill_in(config, head, workers):
    for key, value in {
        "head_ip": head.address,
        "worker_ips": f"[{', '.join(worker.address for worker in workers)}]",
        "ssh_user": USER,
    }.items():
        config, count = re.subn(rf"{key}: .* # EDIT", f"{key}: {value} #", config)
        assert count == 1
    return config


def test_from_ray_up_to_ray_down(network):
    head, *workers = machines = add_machines(network)
    laptop = network.add_host("laptop", checkout=True)
    laptop.run("mkdir -m 700 .ssh; ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519")
    for machine in machines:
        machine.start_sshd((laptop.home / ".ssh/id_ed25519.pub").read_text())
    copy_checkout(laptop.home / "raybow")
    laptop.write("raybow/cluster.yaml", fill_in((ROOT / "cluster.yaml").read_text(), head, workers))
    laptop.write("sim/sim.py", SIMULATOR)
    laptop.write("sim/rules.txt", "follow the sign")
    laptop.write("sim/toy_envs.py", (ROOT / "tests/support/toy_envs.py").read_text())

    laptop.run("cd raybow; ray up --yes cluster.yaml")
    head.run("~/raybow-venv/bin/python -c 'import raybow, tensorflow; raybow.train'")  # Compiles, too.

    listening = head.run("ss --listening --tcp --numeric --no-header 'sport = 8265'").split()
    assert listening[3] == "127.0.0.1:8265"
    stranger = head.run(
        "RAY_AUTH_TOKEN=guess ~/raybow-venv/bin/raybow train cartpole --address auto --out /tmp/no", status=2
    )
    assert "wants a token" in stranger

    keys = SMALL | {"eval.period_steps": 1_000, "actors.inference": "central"}
    settings = " ".join(f"'{word}'" for word in flags(keys))
    tunnel = "ray dashboard raybow/cluster.yaml >/dev/null 2>&1"
    job = "--address http://127.0.0.1:8265"
    wait_for(lambda: all("raylet" in worker.processes() for worker in workers))
    laptop.start(tunnel)
    wait_for(lambda: laptop.run("ss --listening --tcp --no-header 'sport = 8265'"))
    laptop.run(
        f"ray job submit {job} --submission-id sign --no-wait --working-dir sim -- "
        f"raybow train --env sim.py:make --address auto --actors 2 --steps 1e9 --out '~/runs/sign' {settings}"
    )
    laptop.as_root("ip link set eth0 down")  # The lid is closed.

    def job_output():
        return "".join(log.read_text() for log in head.folder.glob("tmp/ray/session_2*/logs/job-driver-*"))

    def until(condition):
        def met():
            now = status(head.home / "runs/sign") if (head.home / "runs/sign/status.json").exists() else {}
            assert now.get("state") not in ("failed", "stopped")
            assert "\nraybow: " not in job_output()  # A run that is refused leaves no status.
            return now if now.get("state") == "running" and condition(now) else None

        try:
            return wait_for(met)
        except AssertionError as error:
            raise AssertionError(f"The job has printed:\n{job_output()[-8000:]}") from error

    def places(now, role=None):
        return [w["address"] for w in now["workers"] if w["ready"] and role in (None, w["role"])]

    now = until(lambda now: len(places(now)) == 6 and now["updates"] > 500)
    assert set(places(now)) == {machine.address for machine in machines}
    assert places(now, "learner") == places(now, "replay") == places(now, "inference") == [head.address]

    workers[1].as_root("ip link set eth0 down")  # A machine that loses power closes no connection.
    workers[1].power_off()
    back = until(lambda now: len(places(now)) == 6 and workers[1].address not in places(now))
    until(lambda now: now["updates"] > back["updates"] + 500 and now["eval_return"] == 10)

    laptop.as_root("ip link set eth0 up")
    laptop.run(f"ray exec raybow/cluster.yaml 'ray job stop {job} sign'")
    wait_for(lambda: status(head.home / "runs/sign")["state"] == "stopped")
    laptop.run(f"cd raybow; ray rsync-down cluster.yaml {HOME}/runs/sign/ ../fetched")
    policy = raybow.load_policy(laptop.home / "fetched")
    assert [policy.act(sign) for sign in (0, 1)] == [0, 1]
    assert list((laptop.home / "fetched").glob("checkpoints/*/manifest.json"))

    laptop.run("cd raybow; ray down --yes cluster.yaml")
    wait_for(lambda: not {"raylet", "gcs_server"} & set(head.processes()))
