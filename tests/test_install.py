"""Installs raybow as a user would, outside the checkout and without extras, and trains with it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from toolbox import ROOT, copy_checkout

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

# The constraints choose versions and add no packages, so a dependency that is not declared is missed.
PINNED = ["--constraint", ROOT / "requirements.txt"]
LINKED_FOLDERS = ["actors", "common", "learner", "replay"]


def run(*command: str | Path, cwd: Path) -> str:
    # No variable may lead Python, or git under a hook, back to the checkout.
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH" and not k.startswith("GIT_")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every worker would compile TensorFlow anew.
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}\n{result.stderr}"
    return result.stdout


def build(source: Path, out: Path, *options: str) -> Path:
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", out, *options, source, cwd=source)
    (wheel,) = out.glob("*.whl")
    return wheel


def contents(wheel: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A repository whose one commit is the working tree, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    copy_checkout(copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-verify", "--message", "Copy"]):
        run(*git, *arguments, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    return build(repository, tmp_path_factory.mktemp("wheel"), "--wheel")


@pytest.fixture(scope="module")
def venv(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """It has the wheel's dependencies, which uv installs minutes faster than pip."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run(sys.executable, "-m", "uv", "pip", "install", "--python", folder, *PINNED, wheel, cwd=folder)
    yield folder
    shutil.rmtree(folder)  # Gigabytes, which pytest would keep.


def test_the_wheel_holds_all_the_source_under_one_package(repository: Path, wheel: Path) -> None:
    packed = {name for name in contents(wheel) if ".dist-info/" not in name}
    source = {
        str(Path(folder, name).relative_to(repository))
        for folder, _, names in os.walk(repository / "raybow", followlinks=True)
        for name in names
    }
    assert packed == source
    assert packed >= {"raybow/py.typed", *(f"raybow/{name}/__init__.py" for name in LINKED_FOLDERS)}


def test_the_sdist_builds_the_same_wheel(repository: Path, wheel: Path, tmp_path: Path) -> None:
    assert contents(build(repository, tmp_path)) == contents(wheel)  # With no option, by way of an sdist.


def test_a_checkout_without_symlinks_is_refused_and_the_advice_mends_it(
    repository: Path, wheel: Path, tmp_path: Path
) -> None:
    clone = tmp_path / "clone"
    run("git", "clone", "--config", "core.symlinks=false", repository, clone, cwd=tmp_path)
    for kind in "--sdist", "--wheel":
        with pytest.raises(AssertionError, match="must be a symlink") as failure:
            build(clone, tmp_path, kind)
    (advice,) = re.findall("ln -sf .*", str(failure.value))
    run("sh", "-c", advice, cwd=clone)
    assert contents(build(clone, tmp_path, "--wheel")) == contents(wheel)


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize(
    "platform", ["x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin"]
)
def test_the_pinned_set_is_complete_and_needs_no_compiler(
    platform: str, python: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    command = [sys.executable, "-m", "uv", "pip", "compile", "--no-header", "--no-annotate"]
    command += ["--no-python-downloads"]
    command += ["--python-platform", platform, "--python-version", python]
    command += ["--only-binary", ":all:", "--no-binary", "bsuite"]  # That one is plain Python.
    needed = run(*command, "pyproject.toml", "requirements.txt", "--extra=all", "--extra=dev", cwd=ROOT)
    assert "tensorflow==" in needed
    assert set(needed.split()) <= set((ROOT / "requirements.txt").read_text().split())


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_trains_when_installed(
    origin: str, repository: Path, wheel: Path, venv: Path, tmp_path: Path
) -> None:
    python = venv / "bin" / "python"
    requirement = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    run(python, "-m", "pip", "uninstall", "--yes", "raybow", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--no-compile", *PINNED, requirement, cwd=tmp_path)

    names = ["raybow", *LINKED_FOLDERS]
    code = f"from importlib.util import find_spec; print(*(s.origin for s in map(find_spec, {names}) if s))"
    (package,) = venv.glob("lib/*/site-packages/raybow/__init__.py")
    assert run(python, "-c", code, cwd=tmp_path).strip() == str(package)

    run(python, "-c", "import tensorflow, ray", cwd=tmp_path)  # Compiles what is needed, and only once.
    out = tmp_path / "run"
    run(venv / "bin" / "raybow", "train", "cartpole", "--steps", "3000", "--out", out, cwd=tmp_path)
    status = json.loads((out / "status.json").read_text())
    assert status["state"] == "finished"
    assert status["updates"] > 0
    run(venv / "bin" / "raybow", "report", out, cwd=tmp_path)


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="dm-control needs labmaze, which has no wheel for it")
def test_the_control_extra_brings_the_suite(wheel: Path, venv: Path, tmp_path: Path) -> None:
    run(
        sys.executable, "-m", "uv", "pip", "install", "--python", venv, *PINNED, f"{wheel}[control]", cwd=venv
    )
    output = run(venv / "bin" / "raybow", "check", "dm_control:walker/walk", cwd=tmp_path)
    assert "6 part(s), 6 of them continuous" in output
    assert "seed" not in output
    with pytest.raises(AssertionError, match="Did you mean 'walker/walk'"):
        run(venv / "bin" / "raybow", "check", "dm_control:walker-walk", cwd=tmp_path)
