"""Reads CSV and Parquet with DuckDB, which sorts on disk what does not fit into memory."""

import csv
import functools
import glob
import itertools
import re
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.utils.memory import machine_memory
from raybow.offline.cells import WORD, Cells, Column
from raybow.offline.roles import Roles, folded, header_names, in_natural_order, roles_of
from raybow.offline.table import EPISODE, MOST_WORDS, Table

_DELIMITERS, _MOST_TITLE_ROWS, _SAMPLE_ROWS = ",;\t|", 50, 5_000
_NAMELESS = r"|Unnamed: \d+|__index_level_\d+__"
# A column with a larger share of words holds words. In any other, a word is a mistake.
_WORDS_IN_AN_INPUT, _WORDS_IN_AN_ACTION = 0.5, 0.05
_MOST_MEMORY = 2e9


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    """To a database in memory, which spills into that folder."""
    settings: dict[str, Any] = {
        "temp_directory": str(scratch / "spilt"),
        "memory_limit": f"{int(min(_MOST_MEMORY, machine_memory().total / 4))}B",
        "autoinstall_known_extensions": False,  # They would come from the network.
        "autoload_known_extensions": False,
    }
    return duckdb.connect(config=settings).execute("SET enable_progress_bar = false")


def read_tabular(path: Path, config: Config) -> Table:
    table = Table(path.name)
    try:
        with connect(table.folder) as database:
            _Reader(database, path, config, table).read()
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(
            f"{path} is not text in UTF-8 ({error}). Save it as CSV in UTF-8, or as a .parquet file."
        ) from None
    except (duckdb.Error, OSError) as error:
        raise UsageError(f"Cannot read {path}: {str(error).partition('Possible')[0].strip()[:600]}") from None
    return table


class _Reader:
    """In SQL, the file is the view `file`, and its columns are c0, c1 and so on."""

    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path, config: Config, table: Table) -> None:
        self._database, self._config, self._table = database, config, table
        any_mark = False
        if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
            files = sorted(
                map(str, path.rglob("*.parquet") if path.is_dir() else [path]), key=in_natural_order
            )
            if not files:
                raise UsageError(f"The folder {path} holds no Parquet files, and no Minari data set.")
            file = database.read_parquet(list(map(glob.escape, files)), union_by_name=True)
            names = file.columns
        else:
            file, names, any_mark = self._open_csv(path)
        file.project(", ".join(f"#{at + 1} AS c{at}" for at in range(len(names)))).create_view("file")
        sample = database.sql(f"FROM file LIMIT {_SAMPLE_ROWS}").fetchall()
        # A column without a name is empty, or the index that a data frame has written.
        named = {
            at: name.strip() for at, name in enumerate(names) if not re.fullmatch(_NAMELESS, name.strip())
        }
        self._roles: Roles = roles_of(list(named.values()), config, table.source)
        self._places = {name: f"c{at}" for at, name in named.items()}
        samples = {name: [row[at] for row in sample if row[at] is not None] for at, name in named.items()}
        roles = self._roles
        used = roles.reward, *roles.action, *roles.observation
        self._cells = Cells(self._places, samples, used, any_mark=any_mark)

    def read(self) -> None:
        roles, table, database, cells = self._roles, self._table, self._database, self._cells
        fixed = [cells.values(roles.reward), *map(cells.flag, (roles.terminated, roles.truncated))]
        inputs = [name for name in roles.observation if not self._is_left_out(name)]
        groups = [
            (table.action, [cells.values(name, _WORDS_IN_AN_ACTION) for name in roles.action]),
            (table.mask, [cells.values(name) for name in roles.mask]),
            (table.observation, [cells.values(name, _WORDS_IN_AN_INPUT) for name in inputs]),
        ]
        if fixed[0].shape:
            raise UsageError(f"The column {roles.reward!r} holds lists, but a reward is one number.")
        columns = [cells.name(roles.episode), *fixed, *(column for _, group in groups for column in group)]
        blank = " AND ".join(f"coalesce(trim({place}::VARCHAR), '') = ''" for place in self._places.values())
        values = ", ".join(f"{column.sql} AS v{at}" for at, column in enumerate(columns))
        database.execute(
            f"CREATE TABLE typed AS SELECT {values}, CASE WHEN v0 IS NULL THEN {blank} ELSE false END AS "
            "blank FROM file"
        )
        numbers = ["line", "episode", *(f"v{at + 1}" for at in range(len(fixed)))]
        for role, group in groups:
            for column in group:
                value = f"v{columns.index(column)}"
                words = self._words(column, value, needed=role is table.action) if column.kind == WORD else ()
                if words is None:
                    columns[columns.index(column)] = column._replace(sql="")
                    continue
                table.add(role, column.name, (column.name,), column.shape, words)
                elements = [f"{value}[{at + 1}]" for at in range(*column.shape)] if column.shape else [value]
                numbers += [self._coded(value, words)] if words else elements
        self._require_values(columns)
        self._write(numbers)

    def _open_csv(self, path: Path) -> tuple[duckdb.DuckDBPyRelation, list[str], bool]:
        """The header is the first row that names the episode, the action or the reward.

        Also gives the columns' names, and whether commas are free to be decimal marks.
        """
        with path.open(encoding="utf-8-sig") as file:
            lines, wanted = list(itertools.islice(file, _MOST_TITLE_ROWS)), header_names(self._config)
        rows = [
            (at, mark, names)
            for mark in _DELIMITERS
            for at, names in enumerate(csv.reader(lines, delimiter=mark))
        ]
        if not any(names for *_, names in rows):
            raise UsageError(f"{path} is empty.")
        at, delimiter, names = max(
            rows, key=lambda row: (len(wanted & {*map(folded, row[2])}), len(row[2]), -row[0])
        )
        self._table.row_in_file = functools.partial(_row_in_csv, path, delimiter, at + 1)
        return (
            self._database.read_csv(
                glob.escape(str(path)),
                auto_detect=False,
                header=False,
                skiprows=at + 1,
                delimiter=delimiter,
                columns={f"c{at}": "VARCHAR" for at in range(len(names))},
            ),
            names,
            delimiter != ",",
        )

    def _words(self, column: Column, value: str, *, needed: bool) -> tuple[str, ...] | None:
        """Each in its commonest spelling. `None` if they are too many."""
        found = self._database.sql(
            f"SELECT mode({value}) FROM typed WHERE {value} IS NOT NULL GROUP BY lower({value}) "
            f"ORDER BY lower({value}) LIMIT {MOST_WORDS + 1}"
        ).fetchall()
        if len(found) <= MOST_WORDS:
            return tuple(word for (word,) in found)
        problem = (
            f"The column {column.name!r} holds over {MOST_WORDS} different texts, such as {found[0][0]!r:.60}"
        )
        if needed:
            raise UsageError(f"{problem}. An action is a number, or one of a few words.")
        self._leave_out(problem)
        return None

    def _is_left_out(self, name: str) -> bool:
        if self._cells.is_no_input(name):
            self._leave_out(f"The column {name!r} holds dates, times or structs")
            return True
        filled = f"SELECT 1 FROM file WHERE trim({self._places[name]}::VARCHAR) != '' LIMIT 1"
        return self._cells.seems_empty(name) and not self._database.sql(filled).fetchall()

    def _leave_out(self, problem: str) -> None:
        self._table.notes.append(
            f"Warning: {problem}. It is left out. Write it as numbers if decisions depend on it; "
            "naming it in env.ignore silences this."
        )

    def _coded(self, value: str, words: tuple[str, ...]) -> str:
        listed = ", ".join(f"lower({duckdb.ConstantExpression(word)})" for word in words)
        return f"list_position([{listed}], lower({value})) - 1"

    def _require_values(self, columns: list[Column]) -> None:
        gaps = [f"v{at} IS NULL" if column.sql else "false" for at, column in enumerate(columns)]
        found = self._database.sql(
            f"SELECT rowid, {', '.join(gaps)} FROM typed WHERE NOT blank AND ({' OR '.join(gaps)}) LIMIT 1"
        ).fetchall()
        if not found:
            return
        row, column = found[0][0], columns[found[0][1:].index(True)]
        ((value,),) = self._database.sql(
            f"SELECT {self._places[column.name]} FROM file LIMIT 1 OFFSET {row}"
        ).fetchall()
        where = self._table.at(row + 1)
        if value is None or not str(value).strip():
            optional = ", or name the column in env.ignore" * (column.name in self._roles.observation)
            raise UsageError(f"{where} has no value in the column {column.name!r}. Fill it in{optional}.")
        advice = " Write numbers with one kind of decimal mark, and no mark between thousands." * bool(
            re.search(r"\d[.,'\s]\d", str(value))
        )
        raise UsageError(
            f"{where} has {value!r:.60} in the column {column.name!r}, which is no {column.kind}.{advice}"
        )

    def _write(self, numbers: list[str]) -> None:
        """Episodes are in the order of their names, so it does not matter how their rows are interleaved."""
        database, table = self._database, self._table
        database.execute(
            "CREATE TABLE episodes AS SELECT v0, row_number() OVER (ORDER BY TRY_CAST(v0 AS DOUBLE), v0) "
            "AS episode FROM (SELECT DISTINCT v0 FROM typed WHERE NOT blank)"
        )
        selected = ", ".join(f"({number})::DOUBLE AS n{at}" for at, number in enumerate(numbers))
        database.execute(
            f"CREATE TABLE sorted AS SELECT {selected} FROM "
            f"(SELECT rowid + 1 AS line, * FROM typed) JOIN episodes USING (v0) "
            f"ORDER BY n{EPISODE}, n0"
        )
        database.execute("DROP TABLE typed")
        for start in itertools.count(0, table.block_rows):
            block = database.sql(
                f"FROM sorted WHERE rowid >= {start} AND rowid < {start + table.block_rows}"
            ).fetchnumpy()
            if not len(block["n0"]):
                return
            table.append(np.column_stack(list(block.values())))


def _row_in_csv(path: Path, delimiter: str, above: int, count: int) -> int:
    """As a spreadsheet numbers it: with the title, the header and empty lines."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = itertools.islice(enumerate(csv.reader(file, delimiter=delimiter), 1), above, None)
        return next(itertools.islice((number for number, cells in rows if cells), count - 1, None), count)
