"""Why there is no GPU. The libraries here are pretended; `test_stand_in_gpu.py` has TensorFlow load some."""

import ctypes
import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf
from packaging.requirements import Requirement

import raybow
from raybow.common.errors import UsageError
from raybow.common.tensorflow import gpu
from toolbox import ROOT, SMALL

HEADERS = Path(tf.sysconfig.get_include(), "third_party/gpus")


def giving(value):
    def function(reference):
        reference._obj.value = value
        return 0

    return function


@pytest.fixture
def machine(monkeypatch):
    """Pretends one on which all is in place, but for the given faults."""

    def pretend(missing=(), init=0, count=1, driver=12040, cudnn=91002, cuda=True, shown=None, listed=()):
        library = SimpleNamespace(
            cuInit=lambda _: init,
            cuGetErrorName=lambda _, name: giving(b"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")(name),
            cuDeviceGetCount=giving(count),
            cuDriverGetVersion=giving(driver),
            cudnnGetVersion=lambda: cudnn,
        )

        def load(name):
            if name in missing:
                raise OSError(f"{name}: cannot open shared object file")
            return library

        monkeypatch.setattr(ctypes, "CDLL", load)
        monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: cuda)
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["GPU"] * ("physical" in listed))
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["GPU"] * ("visible" in listed))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if shown is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", shown)

    return pretend


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({"cuda": False, "missing": ["libcuda.so.1"]}, "built without CUDA"),
        ({"shown": "", "init": 100}, "CUDA_VISIBLE_DEVICES='' hides"),
        ({"shown": "-1", "init": 100}, "CUDA_VISIBLE_DEVICES='-1' hides"),
        ({"listed": ["physical"]}, "set_visible_devices"),
        ({"missing": ["libcuda.so.1", *gpu.LIBRARIES]}, r"no NVIDIA driver \(libcuda.so.1"),
        ({"missing": ["libnvidia-ml.so.1"]}, "driver is missing .libnvidia-ml.so.1"),
        ({"init": 803}, r"does not start: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH \(803\)"),
        ({"count": 0}, r"sees no GPU\."),
        ({"init": 100, "shown": "3"}, "sees no GPU among CUDA_VISIBLE_DEVICES='3'"),
        ({"driver": 11080}, "for CUDA 11.8, and TensorFlow needs 12"),
        ({"missing": ["libcufft.so.11", "libcudnn.so.9"]}, r"load: libcufft.so.11, libcudnn.so.9.*\[gpu\]"),
        ({"listed": ["physical", "visible"], "cudnn": 90300}, r"cuDNN 9.3 is too old.* 9.10.*\[gpu\]"),
        ({}, "TensorFlow ignores it"),
    ],
)
def test_the_refusal_names_the_first_cause_and_the_way_to_the_cpu(machine, faults, expected):
    machine(**faults)
    with pytest.raises(UsageError, match=f"(?s){expected}.*learner.gpu=false to run on the CPU"):
        gpu.require_gpu("learner.gpu")
    assert "learner.gpu" not in gpu.why_no_gpu()


def test_a_mac_gets_no_advice_for_linux(machine, monkeypatch):
    machine(cuda=False)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    assert "a Mac's GPU" in gpu.why_no_gpu()
    assert "Linux" not in gpu.why_no_gpu()


def test_a_gpu_that_cannot_compile_is_refused(machine, monkeypatch):
    def fail(*_, **__):
        raise tf.errors.InternalError(None, None, "No PTX compilation provider\n[Op:__inference_lambda_9]")

    machine(listed=["physical", "visible"])
    monkeypatch.setattr(tf, "function", fail)
    assert gpu.why_no_gpu().startswith(
        "XLA cannot run a program on the GPU: No PTX compilation provider\nSee"
    )


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no headers of CUDA")
def test_the_versions_and_the_extra_are_those_that_tensorflow_was_compiled_against():
    text = (HEADERS / "cuda/cuda_config.h").read_text() + (
        HEADERS / "cudnn/include/cudnn_version.h"
    ).read_text()
    defined = {name: int(value) for name, value in re.findall(r'#define (\w+) "?(\d+)', text)}
    major, minor = defined["CUDNN_MAJOR"], defined["CUDNN_MINOR"]
    assert (defined["TF_CUDA_VERSION"], (major, minor)) == (gpu.CUDA_MAJOR, gpu.CUDNN)
    for library in gpu.LIBRARIES:
        name, version = re.fullmatch(r"lib([a-z]+)(?:Lt)?\.so\.(\d+)", library).groups()
        assert defined[f"TF_{name.upper()}_VERSION"] == int(version)
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["gpu"]
    (pin,) = (each.specifier for each in map(Requirement, extra) if "cudnn" in each.name)
    assert [f"{major}.{minor + step}.9" in pin for step in (-1, 0, 1)] == [False, True, False]


@pytest.mark.skipif(bool(tf.config.get_visible_devices("GPU")), reason="This machine has a GPU.")
@pytest.mark.parametrize(
    "settings", [{"learner.gpu": True}, {"actors.gpu": True, "actors.resources.GPU": 0.5}], ids=str
)
def test_a_run_that_is_to_use_a_gpu_never_goes_on_without_one(tmp_path, settings):
    with pytest.raises(UsageError, match=f"{next(iter(settings))}=false"):
        raybow.train(env="CartPole-v1", out=tmp_path, inline=True, overrides=SMALL | settings, progress=False)
    assert not (tmp_path / "config.yaml").exists()
