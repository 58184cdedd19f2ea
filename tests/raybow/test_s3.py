"""A run under `s3://`, with the packages that cluster/aws.yaml installs and a server on this machine."""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote

import pytest
import yaml

from strangers import STRANGERS
from toolbox import ROOT, SMALL, flags, toy, wait_for

pytestmark = pytest.mark.install


def install(folder, *packages):
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable, "--target", folder]
    subprocess.run([*command, "--constraint", ROOT / "requirements.txt", *packages], check=True)
    return str(folder)


@pytest.fixture
def server_log(tmp_path, monkeypatch):
    """Starts the server, and leaves clients no other endpoint and no source of real credentials."""
    packages, log = install(tmp_path / "server", "moto[s3]==5.2.7", "flask", "flask-cors"), tmp_path / "log"
    for name in [name for name in os.environ if re.match("AWS_|FSSPEC_|.*_PROXY$", name.upper())]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", "0"]
    with (
        log.open("w") as file,
        subprocess.Popen(command, env=os.environ | {"PYTHONPATH": packages}, stderr=file) as server,
    ):
        try:
            address = wait_for(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()))
            monkeypatch.setenv("AWS_ENDPOINT_URL", address[0])
            yield log
        finally:
            server.kill()


@pytest.fixture
def client_packages(tmp_path):
    *_, command = yaml.safe_load((ROOT / "cluster/aws.yaml").read_text())["setup_commands"]
    return install(tmp_path / "client", *command.partition("requirements.txt")[2].split())


def test_a_run_in_a_shared_bucket_resumes_elsewhere_and_asks_only_for_its_own(
    tmp_path, monkeypatch, client_packages, server_log
):
    monkeypatch.syspath_prepend(client_packages)
    monkeypatch.setenv("PYTHONPATH", client_packages, prepend=os.pathsep)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    bucket = importlib.import_module("boto3").resource("s3").create_bucket(Bucket="team")
    strangers = {f"project/{name}" for name in STRANGERS} | {"project-2/config.yaml"}
    for key in strangers:
        bucket.put_object(Key=key, Body=key.encode())
    planted = len(server_log.read_text())

    def raybow(*words):
        command = [sys.executable, "-m", "raybow", *map(str, words)]
        return subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True).stdout

    with pytest.raises(subprocess.CalledProcessError, match="status 2"):
        raybow("train", "--env", toy("Signpost"), "--out", "s3://taem/project", "--inline")
    assert [found["Name"] for found in bucket.meta.client.list_buckets()["Buckets"]] == ["team"]

    uri = "s3://team/project"
    raybow("train", "--env", toy("Signpost"), "--steps", 1_000, "--out", uri, *flags(SMALL))
    shutil.rmtree(tmp_path / "cache")
    raybow("resume", uri, "--steps", 2_000, "--inline")
    status = json.loads(raybow("status", uri, "--json"))
    assert (status["state"], status["env_steps"] >= 2_000) == ("finished", True)
    assert json.loads(raybow("eval", uri, "--episodes", 2, "--json"))["mean"] == 10

    requests = unquote(server_log.read_text()[planted:])
    assert [key for key in strangers if key in requests] == []
    listed = set(re.findall(r"prefix=([^& ]*)", requests))
    assert "project/checkpoints/" in listed
    assert not listed & {"", "project", "project/", "project/data/", "project/logs/ray/"}
    stored = {found.key: found.get()["Body"].read() for found in bucket.objects.all()}
    assert {key: stored[key].decode() for key in strangers} == {key: key for key in strangers}
    own = stored.keys() - strangers
    assert len([key for key in own if key.endswith("manifest.json")]) == 2
    assert [key for key in own if key.endswith((".partial", "owner.json"))] == []
    assert b"Resuming" in stored["project/logs/run.log"]
