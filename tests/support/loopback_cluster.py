"""A Ray cluster whose nodes all run on loopback, in a process of its own that takes orders line by line."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile

import psutil


class LoopbackCluster:
    def __init__(self, folder):
        home = folder / "cluster-home"
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text(
            "{}"
        )  # Without it, the dashboard asks cloud addresses.
        self._scratch = tempfile.mkdtemp(prefix="ray", dir="/tmp")  # Short, for the sockets in it.
        self.variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": self._scratch,
        }
        # As in cluster.yaml, but with room for a busy machine.
        checks = {"RAY_health_check_period_ms": "1000", "RAY_health_check_failure_threshold": "3"}
        self._process = subprocess.Popen(
            [sys.executable, __file__],
            env={**os.environ, **self.variables, **checks, "HOME": str(home)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        family = psutil.Process(self._process.pid).children(recursive=True)
        with self._process:
            self._process.kill()
        _kill(family)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def add(self, variables=None, **options):
        """Starts a node, of which the first is the head. Returns its id and its raylet."""
        print(json.dumps([variables or {}, options]), file=self._process.stdin, flush=True)
        self.address, node, raylet = json.loads(self._process.stdout.readline())
        return node, psutil.Process(raylet)

    def demands(self):
        """What an autoscaler would be asked for."""
        print("demands", file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    @staticmethod
    def lose(raylet):
        _kill([raylet, *raylet.children(recursive=True)])


def _kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _serve():
    from unittest import mock

    from ray._raylet import GcsClient
    from ray.cluster_utils import Cluster
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

    answers, sys.stdout = sys.stdout, sys.stderr
    cluster = Cluster()
    for line in sys.stdin:
        if line == "demands\n":
            state = GetClusterResourceStateReply.FromString(
                GcsClient(cluster.address).get_cluster_resource_state()
            )
            wanted = state.cluster_resource_state.pending_resource_requests
            print(
                json.dumps([dict(each.request.resources_bundle) for each in wanted]), file=answers, flush=True
            )
            continue
        variables, options = json.loads(line)
        with mock.patch.dict(os.environ, variables):
            node = cluster.add_node(**{"include_dashboard": False, "object_store_memory": 2**28, **options})
        raylet = node.all_processes["raylet"][0].process.pid
        print(json.dumps([cluster.address, node.node_id, raylet]), file=answers, flush=True)
    cluster.shutdown()


if __name__ == "__main__":
    _serve()
