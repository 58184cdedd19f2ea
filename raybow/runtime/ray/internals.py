"""Every private name of Ray that raybow uses, each with the reason.

They are why pyproject.toml allows one minor version of Ray only. Importing this module does not import Ray.
"""

import enum
import pkgutil
from contextlib import AbstractContextManager
from typing import Any
from unittest.mock import patch

from raybow.common.errors import RunError


class Private(enum.Enum):
    """Each value is `module:attribute` below `ray._private`."""

    # A local run connects to nothing beyond loopback. Ray reads its variable for that when it is imported.
    CLUSTER_MODE = "ray_constants:ENABLE_RAY_CLUSTER"
    # The dashboard asks cloud metadata addresses, even with include_dashboard=False. So does a TPU's probe.
    NODE = "node:Node"
    DASHBOARD = "node:Node.start_api_server"
    ACCELERATORS = "accelerators:get_all_accelerator_resource_names"
    # The autoscaler and the log forwarder would be two more Python processes, with no work.
    AUTOSCALER = "node:Node.start_monitor"
    LOG_FORWARDER = "node:Node.start_log_monitor"
    # Ctrl-C reaches only the driver, and no process outlives it: the reaper starts and kills them all.
    POPEN = "services:ConsolePopen"
    KILL_PROCESSES = "node:Node.kill_all_processes"
    # The workers' output is in the run directory.
    MAKE_FOLDERS = "node:Node._init_temp"
    LOGS_FOLDER = "node:Node.get_logs_dir_path"
    # Ray caches its token. The cache is cleared, so that a run's token and the user's own never mix.
    TOKENS = "authentication.authentication_token_setup:AuthenticationTokenLoader"
    # Under `uv run`, Ray would ask for a runtime environment, whose agent does not run.
    UV_RUN = "ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV"

    # SIGTERM writes a checkpoint. Ray takes it twice: in Python, to exit, and in C++, to print a stack.
    SET_SIGTERM_HANDLER = "utils:set_sigterm_handler"
    NO_FAILURE_HANDLER = "ray_constants:RAY_DISABLE_FAILURE_SIGNAL_HANDLER"
    # Ray prints nothing to the terminal. News of a dead worker bypasses Ray's logger and log_to_driver.
    PRINT = "worker:print_to_stdstream"

    # A wrong --address is refused in seconds, where Ray would try for minutes.
    FIND_ADDRESS = "services:get_ray_address_from_environment"
    RETRIES = "ray_constants:NUM_REDIS_GET_RETRIES"
    FIND_NODE = "services:get_node_to_connect_for_driver"
    # Ray would swap a loopback address, which has just answered, for one from a route look-up.
    RESOLVE_LOCALHOST = "services:resolve_ip_for_localhost"
    # A run says which node lacks what. Ray's public figures are sums over the cluster.
    FREE_RESOURCES = "state:available_resources_per_node"
    # On a Mac, Ray declares Apple's GPU like any other, and TensorFlow cannot use it.
    ACCELERATOR_KIND = "accelerators:get_accelerator_manager_for_resource"

    def get(self) -> Any:
        return getattr(*self._place())

    def replaced(self, value: object) -> AbstractContextManager[object]:
        return patch.object(*self._place(), value)

    @property
    def attribute(self) -> str:
        """The bare name, by which a subclass overrides it."""
        return self._place()[1]

    def _place(self) -> tuple[object, str]:
        module, _, path = self.value.partition(":")
        owner, _, attribute = path.rpartition(".")
        try:
            found = pkgutil.resolve_name(f"ray._private.{module}:{owner}")
            getattr(found, attribute)
        except (ImportError, AttributeError):
            name = f"ray._private.{module}.{path}"
            raise RunError(f"This Ray has no {name}. Install the version that raybow asks for.") from None
        return found, attribute


# The attribute of a `JobConfig` that goes first on the workers' path. Ray would put the working directory
# there, where a user's `queue.py` hides the real module.
WORKERS_PATH = "_py_driver_sys_path"


def init_options(temp_folder: str) -> dict[str, Any]:
    """The private options of `ray.init` for a local run."""
    system = {
        # Nothing reads metrics or events without the dashboard, and they cost time on every call.
        "enable_metrics_collection": False,
        "enable_timeline": False,
        "event_stats": False,
        "task_events_report_interval_ms": 0,
        "debug_dump_period_milliseconds": 0,
        # The monitor can count page cache as used memory. If memory does run out, the kernel picks a worker.
        "memory_monitor_refresh_ms": 0,
        # By default, workers would yield to every other program on the machine.
        "worker_niceness": 0,
        # When a worker dies, the processes that its simulator started die too.
        "process_group_cleanup_enabled": True,
        # The reaper knows when the raylet has died. A missed health check only means a busy machine.
        "health_check_failure_threshold": 1_000_000,
    }
    return {"_temp_dir": temp_folder, "_system_config": system}


# With this flag the raylet asks the fork server for each worker, instead of starting Python anew.
WORKER_COMMAND_FLAG = "--python_worker_command"
# Ray passes no such flag, and the raylet would wait for an agent to report that port.
NO_AGENT_PORT = "--dashboard_agent_listen_port=-1"


def process_flags(workers: int) -> dict[str, object]:
    """Other values for flags that Ray gives the raylet or the control store of a local run."""
    # The raylet insists on two agents and dies with them. Neither has work here, so both just sleep.
    # The shell swallows the flags that the raylet appends.
    asleep = f'sh -c "exec sleep {2**31 - 1}" agent'
    return {
        "--dashboard_agent_command": asleep,
        "--runtime_env_agent_command": asleep,
        # With 0, the raylet would wait for the agents to report their ports.
        "--metrics-agent-port": -1,
        "--metrics_export_port": -1,
        "--runtime_env_agent_port": -1,
        # ray.init waits for prestarted workers, so starting each on demand is as quick and leaves none idle.
        "--num_prestart_python_workers": 0,
        "--maximum_startup_concurrency": max(workers, 1),
    }
