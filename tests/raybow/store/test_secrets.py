import os

import pytest

from toolbox import SMALL, flags

KEY, PASSWORD = "sk-live-8f3a1c", "opensesame"
SIMULATOR = """
import gymnasium

class Licensed(gymnasium.Wrapper):
    def __init__(self, api_key, database, broken=False):
        if broken:
            raise ValueError(f"{api_key} is refused by {database}")
        super().__init__(gymnasium.make("CartPole-v1"))
        self.api_key, self.steps = api_key, 0

    def step(self, action):
        self.steps += 1
        if self.steps % 700 == 0:
            raise ConnectionError(f"the licence {self.api_key} has run out")
        return super().step(action)
"""


@pytest.fixture
def licensed(tmp_path):
    (tmp_path / "licensed.py").write_text(SIMULATOR)
    kwargs = {"env.kwargs.api_key": KEY, "env.kwargs.database": {"url": f"pg://ann:{PASSWORD}@db/shop"}}
    umask = os.umask(0o022)
    yield ["--env", "licensed.py:Licensed", *flags(kwargs)]
    os.umask(umask)


def test_only_the_owners_files_hold_a_secret(raybow_command, licensed, tmp_path):
    run = f"file://{tmp_path}/run"
    settings = flags(SMALL | {"actors.envs_per_actor": 1})
    commands = [
        ["train", *licensed, "--dry-run", "--inline"],
        ["train", *licensed, *settings, "--steps", 800, "--inline", "--out", run],
        ["status", run, "--json"],
        ["eval", run, "--episodes", 100, "--json"],
        ["report", run],
    ]
    codes, outputs = zip(*(raybow_command(*words) for words in commands), strict=True)
    assert set(codes) == {0}
    assert all("the licence *** has run out" in outputs[index] for index in (1, 3))
    assert not [output for output in outputs if KEY in output or PASSWORD in output]
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert b"pg://ann:***@db/shop" in files[tmp_path / "report.html"]
    keeping = [path for path, data in files.items() if KEY.encode() in data or PASSWORD.encode() in data]
    assert {(path.name, path.stat().st_mode & 0o777) for path in keeping} == {
        ("config.yaml", 0o600),
        ("manifest.json", 0o600),
    }
    assert (tmp_path / "run/policies/best.npz").stat().st_mode & 0o777 == 0o644


def test_an_error_shows_no_secret(raybow_command, licensed):
    code, output = raybow_command("train", *licensed, "--set", "env.kwargs.broken=true", "--inline")
    assert (code, "*** is refused by {'url': 'pg://ann:***@db/shop'}" in output) == (2, True)
    code, output = raybow_command("status", f"memory://ann:{PASSWORD}@team/run")
    assert (code, "memory://ann:***@team/run is no run directory" in output) == (2, True)
