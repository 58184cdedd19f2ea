import gc
import pickle
import re

import duckdb
import gymnasium
import numpy as np
import pytest

from logged import plan_of, rows, write
from raybow import UsageError
from raybow.actors.loop import EnvironmentLoop
from raybow.actors.shift import adder_for
from raybow.actors.sources.lockstep import Lockstep
from raybow.actors.sources.logs.playback import LoggedPolicy, Playback
from raybow.actors.sources.protocol import Moves
from raybow.offline import table

HEADER = "episode,level,colour,action,reward,terminated"
LINES = [
    f"{episode},{episode + step / 4},{['red', 'dark blue'][step % 2]},{(episode + step) % 3},"
    f"{step * 1.5 - episode % 2},{int(step == 2 and episode < 3)}"
    for episode in range(12)
    for step in range(3)
]


def saved(tmp_path, lines, name="log.csv", encoding="utf-8"):
    (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
    return tmp_path / name


def content(log):
    return log.open()[:, [*log.columns.inputs, *log.columns.action, log.columns.reward]].tolist()


def german(line):
    return line.replace(",", ";").replace(".", ",")


VARIANTS = {
    "semicolons and decimal commas": [german(line) for line in (HEADER, *LINES)],
    "tabs": [line.replace(",", "\t") for line in (HEADER, *LINES)],
    "a byte-order mark, and returns": [f"\ufeff{HEADER}\r", *(f"{line}\r" for line in LINES)],
    "empty rows": [HEADER, "", *LINES[:4], ",,,,,", "", *LINES[4:], ""],
    "a title": ["Line 2, March", "", HEADER, *LINES],
    "a title from a spreadsheet": ["Line 2;;;;;", ";;;;;", *map(german, (HEADER, *LINES))],
    "capitals and spaces": [
        " Episode ,level,colour,ACTION,Reward,Terminated",
        *(x.replace(",", ", ") for x in LINES),
    ],
    "words in other case": [HEADER, LINES[0].replace("red", "RED"), *LINES[1:]],
    "interleaved episodes": [HEADER, *(line for step in range(3) for line in LINES[step::3][::-1])],
    "episodes in other case": [
        HEADER,
        *(f"{'Ww'[at % 2]}{int(x.split(',')[0]):02}{x[x.index(',') :]}" for at, x in enumerate(LINES)),
    ],
    "dates, and an empty column": [f"{HEADER},day,note", *(f"{line},01.02.2024," for line in LINES)],
    "a line break in a cell": [f"{HEADER},when", *(f'{line},"8:00\nam"' for line in LINES)],
    "line breaks in the title and the header": [
        '"Line 2\nMarch"',
        f'{HEADER},"when\n(local)"',
        *(f"{line},8:00 am" for line in LINES),
    ],
    "flags as words": [HEADER, *(line[:-1] + ["", "TRUE"][int(line[-1])] for line in LINES)],
    "a data frame's index": [f",{HEADER}", *(f"{at},{line}" for at, line in enumerate(LINES))],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, variant):
    clean, other = (
        plan_of(saved(tmp_path, lines, name)).log
        for lines, name in (([HEADER, *LINES], "clean.csv"), (VARIANTS[variant], "log [1]*.csv"))
    )
    assert content(clean)[:2] == [[0, 1, 0, 0], [0.25, 0, 1, 1.5]]
    assert (content(other), other.spec) == (content(clean), clean.spec)
    np.testing.assert_equal(other.episodes, clean.episodes)


def test_parquet_and_small_blocks_change_nothing(tmp_path, monkeypatch):
    clean = plan_of(saved(tmp_path, [HEADER, *LINES])).log
    duckdb.read_csv(str(tmp_path / "log.csv")).write_parquet(str(tmp_path / "log.parquet"))
    monkeypatch.setattr(table, "_BLOCK_NUMBERS", 32)
    other = plan_of(tmp_path / "log.parquet").log
    assert (content(other), other.spec) == (content(clean), clean.spec)
    np.testing.assert_equal(other.episodes, clean.episodes)
    assert other.episodes.returns.tolist() == [4.5, 1.5] * 6


def test_a_folder_of_parquet_files_is_read_in_their_natural_order_and_widest_types(tmp_path):
    for n in range(12):
        rows = f"SELECT range episode, [[{n}, 1], [2, 3]] x, 0 AS action, {n / 2 or 0} reward FROM range(5)"
        duckdb.sql(rows).write_parquet(str(tmp_path / f"part.{n}.parquet"))
    assert content(plan_of(tmp_path).log)[:12] == [[n, 1, 2, 3, 0, n / 2] for n in range(12)]


def changed(row, column, value, lines=LINES, mark=","):
    cells = lines[row].split(mark)
    cells[HEADER.split(",").index(column)] = value
    return [HEADER.replace(",", mark), *lines[:row], mark.join(cells), *lines[row + 1 :]]


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (changed(4, "level", ""), "Row 6 of log.csv has no value in the column 'level'"),
        (["Title", *changed(4, "colour", "")], "Row 7 of log.csv has no value in the column 'colour'"),
        ([HEADER, "", *changed(4, "reward", "n/a")[1:]], "Row 7 of log.csv has 'n/a' in the column 'reward'"),
        (['"Line 2\nMarch"', *changed(4, "colour", "")], "Row 7 of log.csv has no value"),
        (changed(0, "level", "NaN"), "Row 2 of log.csv has 'NaN'"),
        (changed(5, "episode", ""), "Row 7 of log.csv has no value in the column 'episode'"),
        (changed(5, "level", '"1,234"'), "'1,234' in the column 'level'"),
        (changed(5, "level", "1.234", [*map(german, LINES)], ";"), "one kind of decimal mark"),
        (["episode;x;action;reward", "0;950;0;1", "0;1.050;1;1"], "may be a decimal or have a mark"),
        (["episode,x,action,reward", *(f"{n // 3},{n},1,{n % 3 // 2}" for n in range(30))], "would be lost"),
        (changed(5, "colour", "#N/A"), "Row 7 of log.csv has '#N/A'"),
        (changed(5, "terminated", "2"), "no yes or no"),
        (changed(0, "terminated", "1"), "Row 2 of log.csv ends its episode, but row 3 goes on"),
        ([HEADER, *LINES, "12,1,red,1,1,0,7"], "Line: 38"),
        ([HEADER.replace("reward", "profit"), *LINES], "set data.columns.reward"),
        ([HEADER.replace("terminated", "done"), *LINES], "data.columns.terminated=done"),
        ([HEADER.replace("colour", "Level"), *LINES], "two columns called 'Level'"),
        ([HEADER, *LINES[:9]], "has 3 episode(s)"),
        ([HEADER, *LINES[::3]], "add a column `terminated`"),
        ([HEADER], "has no rows"),
        ([], "is empty"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, lines, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        plan_of(saved(tmp_path, lines))


def test_other_encodings_are_refused(tmp_path):
    with pytest.raises(UsageError, match="UTF-8"):
        plan_of(saved(tmp_path, [HEADER, *LINES], encoding="utf-16"))


def test_columns_may_have_other_names_or_be_left_out(tmp_path):
    path = saved(tmp_path, ["batch,level,colour,valve,profit,done", *LINES])
    names = {"episode": "Batch", "action": "valve", "reward": "profit", "terminated": "done"}
    log = plan_of(path, **{"data.columns": names, "env.ignore": ["colour"]}).log
    assert content(log)[1] == [0.25, 1, 1.5]
    assert log.episodes.terminated.tolist() == [True] * 3 + [False] * 9


@pytest.mark.parametrize(
    ("columns", "described"),
    [
        (lambda n: {"action": n % 4 - 1}, "action: int64 () in -1..2"),
        (lambda n: {"action": n % 3 * 50}, "action: one of 0, 50, 100"),
        (lambda n: {"action": n / 64}, "action: float64 () in 0..0.921875"),
        (lambda n: {"action[0]": n % 2, "action[1]": n % 3}, "action: int64 (2,) in 0..1, 0..2"),
        (lambda n: {"action": [n % 2, n % 3]}, "action: int64 (2,) in 0..1, 0..2"),
        (
            lambda n: {"action_fan": ["on", "off"][n % 2], "action_heat": n / 2},
            "fan: one of off, on, heat: float64 () in 0..29.5",
        ),
        (lambda n: {"action": ["none", 1, 2][n % 3]}, "action: one of 1, 2, none"),
        (lambda n: {"action_0": n % 3 * 50, "action_1": n % 2}, "0: one of 0, 50, 100, 1: int64 () in 0..1"),
        (lambda n: {"action": 1 + n % 2, "mask_3": 0, "mask_2": 1, "mask_1": 1}, "action: int64 () in 1..3"),
        (
            lambda n: {"action": n % 2 * 50, "mask_0": 1, "mask_50": 1, "mask_99": 0},
            "action: one of 0, 50, 99",
        ),
        (lambda n: {"action": "bc"[n % 2], "mask_c": 1, "mask_a": 0, "mask_b": 1}, "action: one of a, b, c"),
        (lambda n: {"action": n % 2, "action_mask": [1, 1, n % 2]}, "action: int64 () in 0..2"),
    ],
)
def test_the_actions_come_from_the_data(tmp_path, columns, described):
    records = ({"episode": n // 5, "x": n % 7, **columns(n), "reward": n % 11} for n in range(60))
    assert plan_of(write(tmp_path / "log.csv", records)).spec.actions.describe() == described


def test_masks_of_words_go_by_name_and_must_allow_the_action(tmp_path):
    records = list(rows(20))
    log = plan_of(write(tmp_path / "log.csv", records)).log
    assert log.legal(log.open()).tolist() == [[True, True, row["<b>load</b>"] > 0.9] for row in records]
    records[3][f"action_mask_{records[3]['action']}"] = 0
    with pytest.raises(UsageError, match=r"Row 5 .* its own mask forbids"):
        plan_of(write(tmp_path / "log.csv", records))


def test_columns_that_give_the_outcome_away_get_a_warning(tmp_path):
    records, total = list(rows(20)), 0
    assert plan_of(write(tmp_path / "log.csv", records)).warnings == ()
    for row in records:
        total += row["reward"]
        row |= {"cents": 100 * row["reward"], "so far": total, "lamp": row["action"][::-1]}
    for row, following in zip(records, [*records[1:], records[0]], strict=True):
        row["next_load"] = following["<b>load</b>"]
    warnings = plan_of(write(tmp_path / "log.csv", records)).warnings
    assert [re.search(r"'(.*)' gives the (\w+)", text).groups() for text in warnings] == [
        ("cents", "reward"),
        ("so far", "reward"),
        ("lamp", "action"),
        ("next_load", "next"),
    ]


def test_an_episode_that_just_stops_is_a_time_limit(tmp_path):
    plan = plan_of(saved(tmp_path, [HEADER, *LINES]), **{"agent.discount": 0.5})
    playback = Playback(plan.log, plan.log.episodes.only([2, 3]), 4, np.random.default_rng(0))
    source = Lockstep(playback)
    loop, adder = (
        EnvironmentLoop(source, LoggedPolicy(playback)),
        adder_for(plan.config, source, plan.layout, 0),
    )
    chunk = adder.add(Moves.none(source, 0), loop.turns)
    while chunk is None:
        chunk = adder.add(loop.step()[0], loop.turns)
    x = chunk.spelt_out(plan.layout.item)
    columns = (
        x["s_tm1/level"][:, 0],
        x["a_tm1"],
        x["r_t"],
        x["discount_t"],
        x["s_t/level"][:, 0] * (x["discount_t"] > 0),
    )
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (2, 2, 0, 0.5, 2.25),
        (2.25, 0, 1.5, 0.5, 2.5),
        (2.5, 1, 3, 0, 0),
        (3, 0, -1, 0.5, 3.25),
        (3.25, 1, 0.5, 0.5, 3.5),
    }


def test_held_out_episodes_are_apart_and_one_long_episode_is_cut(tmp_path):
    plan = plan_of(write(tmp_path / "log.csv", (row | {"episode": 1} for row in rows(100))))
    assert [len(each.starts) for each in plan.log.split] == [35, 5, 10]
    assert sorted(np.concatenate([each.rows() for each in plan.log.split])) == list(range(1000))
    assert any("each 20 rows count as one" in note for note in plan.notes)


def test_a_worker_without_the_temporary_file_reads_the_log_again(tmp_path):
    log = plan_of(saved(tmp_path, [HEADER, *LINES])).log
    expected, copy = content(log), pickle.loads(pickle.dumps(log))
    del log
    gc.collect()
    assert not copy.file.exists()
    assert content(copy) == expected


def test_beside_a_simulator_columns_go_by_name_or_in_order(tmp_path):
    def log(names, action=1):
        records = (
            {"episode": n // 4, **dict(zip(names, (n, 1, 2, 3), strict=False)), "action": action, "reward": 1}
            for n in range(8)
        )
        return plan_of(write(tmp_path / "log.csv", records), "CartPole-v1").log

    assert content(log("abcd"))[5] == [5, 1, 2, 3, 1, 1]
    assert content(log([f"observation_{at}" for at in (3, 2, 1, 0)]))[5] == [3, 2, 1, 5, 1, 1]
    with pytest.raises(UsageError, match="has 4 number"):
        log("abc")
    with pytest.raises(UsageError, match=r"Row 2 .* the action \[2.0\]"):
        log("abcd", action=2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    seen = np.arange(12, dtype=np.float32).reshape(3, 4) / 100
    buffers = [
        EpisodeBuffer(
            n,
            observations=seen + n,
            actions=[1, 0],
            rewards=[n, 1],
            terminations=[False, n < 2],
            truncations=[False, n >= 2],
        )
        for n in range(6)
    ]
    minari.create_dataset_from_buffers("mine/pole-v0", buffers, gymnasium.make("CartPole-v1"))
    for name in ("mine/pole-v0", tmp_path / "mine/pole-v0"):
        log = plan_of(name).log
        assert [(entry.path, entry.shape) for entry in log.spec.inputs] == [((), (4,))]
        np.testing.assert_allclose(content(log)[2:4], [[*seen[0] + 1, 1, 1], [*seen[1] + 1, 0, 1]])
        assert log.episodes.terminated.tolist() == [True] * 2 + [False] * 4
