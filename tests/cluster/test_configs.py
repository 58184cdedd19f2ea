"""Checks the cluster configs offline: nothing here starts Ray or reaches a machine."""

import subprocess

import jsonschema
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from toolbox import ROOT


@pytest.fixture(params=["cluster.yaml", "cluster/aws.yaml"])
def config(request):
    return yaml.safe_load((ROOT / request.param).read_text())


def test_it_meets_rays_schema_and_keeps_all_its_workers(config):
    prepared = prepare_config(config)
    validate_config(prepared)
    kept = sum(kind.get("min_workers", 0) for kind in prepared["available_node_types"].values())
    assert kept == prepared["max_workers"] > 1


def test_that_check_notices_a_misspelt_key(config):
    config["set_up_commands"] = config.pop("setup_commands")
    with pytest.raises(jsonschema.ValidationError, match="set_up_commands"):
        validate_config(prepare_config(config))


def test_every_command_is_ours_and_parses_as_shell(config):
    def commands(config):
        return [command for key in config if key.endswith("_commands") for command in config[key]]

    assert set(commands(prepare_config(config))) == set(commands(config)) != set()
    for command in commands(config):
        assert subprocess.run(["sh", "-n", "-c", command]).returncode == 0, command


def test_nodes_override_the_defaults_that_would_hurt():
    words = set((ROOT / "cluster/start.sh").read_text().split())
    assert words >= {"RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL=", "--dashboard-host=127.0.0.1"}
    assert not any(word.startswith("RAY_AUTH_MODE") for word in words)
