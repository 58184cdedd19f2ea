"""Checks cluster.yaml offline: nothing here starts Ray or reaches a machine."""

import subprocess
from pathlib import Path
from typing import Any

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

FILE = Path(__file__).parent.parent / "cluster.yaml"


@pytest.fixture
def config() -> dict[str, Any]:
    return yaml.safe_load(FILE.read_text())


def test_it_meets_rays_schema_and_starts_every_listed_worker(config: dict[str, Any]) -> None:
    prepared = prepare_config(config)
    validate_config(prepared)
    (node_type,) = prepared["available_node_types"].values()
    assert node_type["min_workers"] == node_type["max_workers"] == len(config["provider"]["worker_ips"])


def test_that_check_notices_a_misspelt_key(config: dict[str, Any]) -> None:
    config["set_up_commands"] = config.pop("setup_commands")
    with pytest.raises(jsonschema.ValidationError, match="set_up_commands"):
        validate_config(prepare_config(config))


def test_every_command_parses_as_shell(config: dict[str, Any]) -> None:
    commands = [command for key in config if key.endswith("_commands") for command in config[key]]
    assert commands
    for command in commands:
        assert subprocess.run(["sh", "-n", "-c", command]).returncode == 0, command


def test_the_head_overrides_the_defaults_that_would_hurt(config: dict[str, Any]) -> None:
    words = set(config["head_start_ray_commands"][-1].split())
    assert words >= {
        "RAY_enable_autoscaler_v2=0",
        "RAY_USAGE_STATS_ENABLED=0",
        "RAY_USAGE_STATS_REPORT_URL=",
        "--dashboard-host=127.0.0.1",
    }
    assert not any(word.startswith("RAY_AUTH_MODE") for word in words)
