import sys

import pytest

from raybow import cli


@pytest.fixture
def raybow_command(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in an empty folder. Returns its status and output."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["raybow", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code, "".join(capsys.readouterr())

    return run
