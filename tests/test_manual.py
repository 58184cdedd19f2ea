"""Runs the commands and the Python of the README, the walkthrough and the examples, as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from toolbox import ROOT, Command, copy_checkout, wait_for

pytestmark = [pytest.mark.manual, pytest.mark.timeout(900)]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def shell(script, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def test_from_an_environment_to_an_onnx_file(tmp_path):
    """The lines that begin with `make` are left to `.ci/run`."""
    copy_checkout(tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    example = (ROOT / "examples/inventory.py").read_text().split('"""')[1]
    scripts = [*blocks("README.md", "sh"), *blocks("docs/walkthrough.md", "sh")]
    scripts += [line.strip() for line in example.splitlines() if line.startswith("    ")]
    lines = dict.fromkeys(
        line.partition("#")[0].strip() for script in scripts for line in script.splitlines()
    )
    assert {line.split()[1] for line in lines if line.startswith("make")} <= set(
        " ".join(re.findall(r"^make (.*)", (ROOT / ".ci/run").read_text(), re.MULTILINE)).split()
    )
    output = shell("\n".join(line for line in lines if not line.startswith("make")), tmp_path)
    assert "The policy beats the baseline." in output

    snippets = blocks("README.md", "python") + blocks("docs/walkthrough.md", "python")
    assert snippets
    for snippet in snippets:
        subprocess.run([sys.executable, "-c", snippet], cwd=tmp_path, check=True)


def test_from_a_spreadsheet_to_a_policy(tmp_path):
    copy_checkout(tmp_path)
    (script,), (snippet,) = blocks("docs/logs.md", "sh"), blocks("docs/logs.md", "python")
    shorter = script.replace("--episodes 1000", "--episodes 100").replace(
        "--out runs", "--steps 5000 --out runs"
    )
    assert "held-out episodes of the log" in shell(shorter, tmp_path)
    subprocess.run([sys.executable, "-c", snippet], cwd=tmp_path, check=True)


def test_the_catch_example_is_served_and_trained_on(tmp_path):
    copy_checkout(tmp_path)
    serve, train = re.findall(r"^ *raybow (.*)", (ROOT / "examples/catch.py").read_text(), re.MULTILINE)
    with Command(tmp_path / "server", *serve.replace("10000", "0").split(), cwd=tmp_path) as server:
        port = wait_for(lambda: re.search(r"rpc://.*:(\d+)", server.output))[1]
        assert "Finished" in shell(f"raybow {train.replace('10000', port)} --steps 2000", tmp_path)
