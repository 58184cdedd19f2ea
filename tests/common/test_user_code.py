import contextlib
import queue
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from raybow.common.errors import UsageError
from raybow.common.utils.user_code import absolute_reference, forget_edited_modules, load_object
from toolbox import wait_for


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def run_python(code: str, cwd: Path) -> str:
    """In a new process that, like the `raybow` command, has no working directory on its path."""
    done = subprocess.run([sys.executable, "-P", "-c", code], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_threads_can_load_at_once(tmp_path, monkeypatch):
    class Meeting:
        """Holds a thread inside `invalidate_caches`, until the other is in there too or stays out."""

        barrier = threading.Barrier(2, timeout=0.2)

        def invalidate_caches(self):
            with contextlib.suppress(threading.BrokenBarrierError):
                self.barrier.wait()

    write(tmp_path, {"threaded.py": "token = 1"})
    monkeypatch.setitem(sys.path_importer_cache, str(tmp_path / "meeting"), Meeting())
    monkeypatch.setitem(sys.path_importer_cache, str(tmp_path / "stale"), None)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(load_object, [f"{tmp_path}/threaded.py:token"] * 2)) == [1, 1]


def test_a_file_runs_once(tmp_path):
    write(tmp_path, {"once.py": "token = object()"})
    assert load_object(f"{tmp_path}/once.py:token") is load_object(f"{tmp_path}/once.py:token")


def test_installed_module_and_dotted_name():
    assert load_object("queue:Queue.put") is queue.Queue.put


@pytest.mark.parametrize("filename", ["my-env.py", "env.v2.py", "random.py", "time.py", "__main__.py"])
def test_a_file_may_have_any_name(tmp_path, filename):
    write(tmp_path, {filename: "import random, time\nvalue = random.choice([7]) + 0 * time.time()"})
    assert load_object(f"{tmp_path}/{filename}:value") == 7


@pytest.mark.parametrize("name", ["common", "actors", "utils", "config", "tree", "queue", "numpy"])
def test_neighbours_win_whatever_their_name(tmp_path, name):
    write(
        tmp_path,
        {
            f"{name}.py": f"value = {name!r}",
            "between.py": f"from {name} import value",
            "mine.py": f"""
                import between, {name}
                def late():
                    return between.value, {name}.value
            """,
        },
    )
    assert load_object(f"{tmp_path}/mine.py:late")() == (name, name)
    assert sys.modules["queue"] is queue


def test_neighbours_hide_nothing_from_later_imports(tmp_path):
    write(tmp_path, {"colorsys.py": "mine = 1", "tree.py": "mine = 2", "env.py": "import colorsys, tree"})
    code = """if True:
        from raybow.common.utils.user_code import load_object
        print(load_object("env.py:colorsys").mine, load_object("env.py:tree").mine)
        import colorsys, tree
        print(colorsys.rgb_to_hsv(0, 0, 0), tree.flatten([[3]]))
    """
    assert run_python(code, tmp_path) == "1 2\n(0.0, 0.0, 0) [3]"


def test_neighbouring_packages(tmp_path):
    write(
        tmp_path,
        {
            "json/__init__.py": "from .inner import value",
            "json/inner.py": "from queue import value",
            "json/other.py": "from json import value",
            "queue.py": "value = 3",
            "plain_folder/part.py": "from queue import value",
            "numpy/data.txt": "a folder of data does not hide a real package",
            "mine.py": """
                import json.other, numpy
                from plain_folder import part
                values = [json.value, json.other.value, part.value, numpy.ones(3).sum()]
            """,
        },
    )
    assert load_object(f"{tmp_path}/mine.py:values") == [3, 3, 3, 3]


def test_files_of_one_name_in_two_folders_do_not_mix(tmp_path):
    twin = "def get():\n    import twin_helper\n    return twin_helper.value"
    for name in "ab":
        write(tmp_path / name, {"twin.py": twin, "twin_helper.py": f"value = {name!r}"})
    assert [load_object(f"{tmp_path}/{name}/twin.py:get")() for name in "abab"] == list("abab")


def test_an_environment_and_a_rule_keep_their_own_helpers_of_one_name(tmp_path):
    for name in ("plant", "policy"):
        files = {f"{name}.py": "import shared_name", "shared_name.py": f"value = {name!r}"}
        write(tmp_path / name, files)
    for name in ("plant", "policy") * 2:
        assert load_object(f"{tmp_path}/{name}/{name}.py:shared_name").value == name


@pytest.mark.parametrize(
    ("helper", "text"),
    [
        ("early", "import early\nget = lambda: early"),
        ("later", "get = lambda: __import__('later')"),
        ("tree", "import tree\nget = lambda: tree"),
    ],
)
def test_an_edited_neighbour_is_loaded_again_and_only_then(tmp_path, helper, text):
    def loaded():
        forget_edited_modules()
        return load_object(f"{tmp_path}/edited.py:get")()

    write(tmp_path, {"edited.py": text, f"{helper}.py": "value = 1"})
    first, now = loaded(), time.time()
    assert loaded() is first
    wait_for(lambda: (write(tmp_path, {f"{helper}.py": "value = 22"}) / f"{helper}.py").stat().st_ctime > now)
    assert (first.value, loaded().value) == (1, 22)


@pytest.mark.parametrize("filename", ["records.py", "types.py"])
def test_dataclasses_and_pickle_work(tmp_path, filename):
    text = """
        from __future__ import annotations
        import dataclasses, pickle
        @dataclasses.dataclass
        class Point:
            x: int = 4
        copy = pickle.loads(pickle.dumps(Point()))
    """
    write(tmp_path, {filename: text})
    assert load_object(f"{tmp_path}/{filename}:copy").x == 4


def test_a_neighbour_imported_by_string_is_the_same_module(tmp_path):
    text = """
        import importlib
        first = importlib.import_module("by_text")
        import by_text
        same = first is by_text
    """
    write(tmp_path, {"mine.py": text, "by_text.py": ""})
    assert load_object(f"{tmp_path}/mine.py:same")


def test_a_module_of_the_working_directory_loads_elsewhere(tmp_path, monkeypatch):
    files = {
        "shop/__init__.py": "",
        "shop/env.py": "from .prices import value",
        "shop/prices.py": "value = 9",
    }
    monkeypatch.chdir(write(tmp_path / "project", files))
    assert load_object("shop.env:value") == 9
    reference = absolute_reference("shop.env:value")
    assert absolute_reference(reference) == reference
    code = f"from raybow.common.utils.user_code import load_object; print(load_object({reference!r}))"
    assert run_python(code, tmp_path) == "9"


def test_absolute_reference_of_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert absolute_reference("sub/env.py:make") == f"{tmp_path}/sub/env.py:make"


@pytest.mark.parametrize(
    "text",
    [
        "CartPole-v1",
        "ALE/Pong-v5",
        "bsuite:catch/0",
        "rpc://localhost:80",
        "queue:Queue",
        "raybow.common:x",
        "mlp",
    ],
)
def test_absolute_reference_leaves_the_rest(text, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    assert absolute_reference(text) == text


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("wrld.py:make", "no file .*wrld.py. Did you mean 'world.py'"),
        ("world.py:mkae", "no 'mkae'. Did you mean 'make'"),
        ("world.py", "names no object"),
        ("nowhere.at_all:make", "no module 'nowhere.at_all'"),
        ("world.txt/x y:make", "neither a .py file"),
    ],
)
def test_what_is_missing_is_named(tmp_path, monkeypatch, reference, message):
    monkeypatch.chdir(write(tmp_path, {"world.py": "def make(): ..."}))
    with pytest.raises(UsageError, match=message):
        load_object(reference)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("def (", "SyntaxError"),
        ("import not_installed", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
    ],
)
def test_an_error_shows_the_users_frames_only(tmp_path, text, error):
    write(tmp_path, {"broken.py": text})
    with pytest.raises(UsageError, match=error) as raised:
        load_object(f"{tmp_path}/broken.py:make")
    frames = [line for line in str(raised.value).splitlines() if line.startswith("  File")]
    assert len(frames) == 1
    assert "broken.py" in frames[0]
