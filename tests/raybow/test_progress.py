import sys

from raybow import progress

STATUS = {
    "state": "running",
    "steps": 1_000,
    "train_return": 12.5,
    "eval_return": None,
    "waiting": "actors wait",
}


def show_two(display):
    display.show(STATUS | {"seconds": 10, "env_steps": 100, "updates": 0})
    display.tell("[bold]a name[/bold]")
    display.show(STATUS | {"seconds": 12, "env_steps": 200, "updates": 50})
    display.close()


def test_a_pipe_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LINE_SECONDS", 0)
    show_two(progress.open_progress(True))
    assert capsys.readouterr().out.splitlines()[-1] == (
        "time 0:00:12  steps 200/1,000  steps/s 50  updates/s 25.0  train return 12.5  eval return -  "
        "time left 0:00:16  (actors wait)"
    )


def test_a_terminal_gets_a_display_that_redraws_itself(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    show_two(progress.open_progress(True))
    shown = capsys.readouterr().out
    assert all(words in shown for words in ("\x1b[2K", "200/1,000", "0:00:16", "[bold]a name[/bold]"))
