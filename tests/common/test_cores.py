import os

import pytest

from raybow.common.utils import cores


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["max 100000"], 16),
        (["350000 100000"], 4),
        (["10000 100000"], 1),
        (["-1", "100000"], 16),
        (["200000", "100000"], 2),
    ],
)
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, texts, expected):
    files = [tmp_path / str(number) for number in range(len(texts))]
    for file, text in zip(files, texts, strict=True):
        file.write_text(text + "\n")
    monkeypatch.setattr(cores, "_QUOTAS", ([tmp_path / "missing"], files))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    assert cores.machine_cores() == expected
