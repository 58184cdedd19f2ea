"""What an upgrade of Ray has to be checked against. Nothing here starts Ray."""

import inspect
import re

import pytest
import ray
from ray._private import services
from ray.job_config import JobConfig

from raybow.common.errors import RunError
from raybow.runtime.ray import internals
from raybow.runtime.ray.internals import Private
from toolbox import ROOT

ADVICE = "raybow/runtime/ray/internals.py says what it is needed for."


@pytest.mark.parametrize("name", Private)
def test_ray_still_has_the_name(name):
    assert name.value.endswith(name.attribute)


def test_ray_still_has_the_options_and_flags():
    assert hasattr(JobConfig(), internals.WORKERS_PATH), ADVICE
    for names, user in [
        (internals.init_options(""), ray.init),
        ([*internals.process_flags(1), internals.WORKER_COMMAND_FLAG], services.start_raylet),
    ]:
        for name in names:
            assert f'"{name}' in inspect.getsource(user), f"{user.__name__} has lost {name}. {ADVICE}"


def test_a_name_that_has_moved_is_an_error_and_not_a_patch_without_effect(monkeypatch):
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    with pytest.raises(RunError, match=r"has no ray\._private\.node\.Node\.start_api_server"):
        _ = Private.DASHBOARD.attribute


def test_no_other_file_has_a_private_name_and_only_its_folder_imports_ray():
    folders = ("raybow", "actors", "common", "learner", "replay")
    sources = {file: file.read_text() for folder in folders for file in (ROOT / folder).rglob("*.py")}
    assert [file.name for file, text in sources.items() if re.search(r"\bray\._", text)] == ["internals.py"]
    importers = [file for file, text in sources.items() if re.search(r"^ *(import|from) ray\b", text, re.M)]
    assert {file.parent for file in importers} == {ROOT / "raybow/runtime/ray"}
