"""Reads CSV and Parquet with DuckDB, which sorts on disk what does not fit into memory."""

import csv
import functools
import glob
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from raybow.common.config import Config
from raybow.common.errors import UsageError
from raybow.common.utils.memory import machine_memory
from raybow.offline.roles import Roles, folded, header_names, roles_of
from raybow.offline.table import EPISODE, MOST_WORDS, Table

_DELIMITERS, _MOST_TITLE_ROWS, _SAMPLE_ROWS = ",;\t|", 50, 5_000
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}(]?[.,]?\d[\d.,'\s]*(e[-+]?\d+)?\)?|[-+]?(nan|inf)|true|false", re.IGNORECASE
)
_GAPS = ("", "na", "n/a", "#n/a", "null", "none", "-", "?")
_NAMELESS = r"|Unnamed: \d+|__index_level_\d+__"
_MOST_MEMORY = 2e9


class _Column(NamedTuple):
    name: str
    sql: str  # its value: a number, a list of numbers or a word, and NULL for anything else
    shape: tuple[int, ...] = ()
    has_words: bool = False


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
        self._decimal_commas = False
        if path.is_dir() or path.suffix.lower() in (".parquet", ".pq"):
            file = database.read_parquet(glob.escape(str(path)) + "/**/*.parquet" * path.is_dir())
            names = file.columns
        else:
            file, names = self._open_csv(path)
        file.project(", ".join(f"#{at + 1} AS c{at}" for at in range(len(names)))).create_view("file")
        sample = database.sql(f"FROM file LIMIT {_SAMPLE_ROWS}").fetchall()
        # A column without a name is empty, or the index that a data frame has written.
        named = {
            at: name.strip() for at, name in enumerate(names) if not re.fullmatch(_NAMELESS, name.strip())
        }
        self._roles: Roles = roles_of(list(named.values()), config, table.source)
        self._places = {name: f"c{at}" for at, name in named.items()}
        self._samples = {
            name: [row[at] for row in sample if row[at] is not None] for at, name in named.items()
        }

        texts = (text for sample in self._samples.values() for text in sample)
        self._decimal_commas = self._decimal_commas and any(
            "," in x and _NUMBER.fullmatch(x.strip()) for x in texts
        )

    def read(self) -> None:
        roles, table, database = self._roles, self._table, self._database
        fixed = [
            self._column(roles.reward, words=False),
            *map(self._flag, (roles.terminated, roles.truncated)),
        ]
        groups = [
            (table.action, [self._column(name) for name in roles.action]),
            (table.mask, [self._column(name, words=False) for name in roles.mask]),
            (table.observation, [self._column(name) for name in roles.observation]),
        ]
        columns = [
            _Column(roles.episode, f"nullif(trim({self._places[roles.episode]}::VARCHAR), '')"),
            *fixed,
        ]
        columns += [column for _, group in groups for column in group]
        blank = " AND ".join(f"coalesce(trim({place}::VARCHAR), '') = ''" for place in self._places.values())
        values = ", ".join(f"{column.sql} AS v{at}" for at, column in enumerate(columns))
        database.execute(
            f"CREATE TABLE typed AS SELECT {values}, CASE WHEN v0 IS NULL THEN {blank} ELSE false END AS "
            "blank "
            "FROM file"
        )
        numbers = ["line", "episode", *(f"v{at + 1}" for at in range(len(fixed)))]
        for role, group in groups:
            for column in group:
                value = f"v{columns.index(column)}"
                words = self._words(column, value, needed=role is table.action) if column.has_words else ()
                if words is None:
                    columns[columns.index(column)] = column._replace(sql="")
                    continue
                table.add(role, column.name, (column.name,), column.shape, words)
                elements = [f"{value}[{at + 1}]" for at in range(*column.shape)] if column.shape else [value]
                numbers += [self._coded(value, words)] if words else elements
        self._require_values(columns)
        self._write(numbers)

    def _open_csv(self, path: Path) -> tuple[duckdb.DuckDBPyRelation, list[str]]:
        """The header is the first row that names the episode, the action or the reward."""
        with path.open(encoding="utf-8-sig") as file:
            lines, wanted = list(itertools.islice(file, _MOST_TITLE_ROWS)), header_names(self._config)
        rows = [
            (at, mark, next(csv.reader([line], delimiter=mark)))
            for at, line in enumerate(lines)
            for mark in _DELIMITERS
        ]
        if not any(names for *_, names in rows):
            raise UsageError(f"{path} is empty.")
        at, delimiter, names = max(rows, key=lambda row: (len(wanted & {*map(folded, row[2])}), len(row[2])))
        self._decimal_commas = delimiter != ","
        self._table.row_in_file = functools.partial(_row_in_csv, path, delimiter, at + 1)
        return self._database.read_csv(
            glob.escape(str(path)),
            auto_detect=False,
            header=False,
            skiprows=at + 1,
            delimiter=delimiter,
            columns={f"c{at}": "VARCHAR" for at in range(len(names))},
            null_padding=True,
        ), names

    def _flag(self, name: str | None) -> _Column:
        """An empty cell is a no."""
        if name is None:
            return _Column("", "0")
        text = f"trim({self._places[name]}::VARCHAR)"
        number = (
            f"CASE WHEN coalesce({text}, '') = '' THEN 0 ELSE {self._number(self._places[name], name)} END"
        )
        return _Column(name, f"CASE WHEN {number} IN (0, 1) THEN {number} END")

    def _column(self, name: str, *, words: bool = True) -> _Column:
        """Its kind is that of most of its first values. Any other value is then an error."""
        place, sample = self._places[name], self._samples[name]
        texts = [text for value in sample if (text := str(value).strip()).casefold() not in _GAPS]
        if texts and texts[0].startswith("["):
            length = len(re.findall(r"[^][,\s]+", texts[0]))
            listed = rf"regexp_replace(trim({place}::VARCHAR, '[] '), '[\s,]+', ',', 'g')"
            items = f"list_transform(string_split({listed}, ','), lambda x: {self._number('x')})"
            items = f"TRY_CAST({place} AS DOUBLE[])" if isinstance(sample[0], list | tuple) else items
            whole = (
                f"len({items}) = {length} AND list_count({items}) = {length} AND isfinite(list_sum({items}))"
            )
            return _Column(name, f"CASE WHEN {whole} THEN {items} END", (length,))
        if words and (
            2 * sum(bool(_NUMBER.fullmatch(text)) for text in texts) < len(texts) or (sample and not texts)
        ):
            return _Column(name, f"nullif(trim({place}::VARCHAR), '')", has_words=True)
        number = self._number(place, name)
        return _Column(name, f"CASE WHEN isfinite({number}) THEN {number} END")

    def _number(self, place: str, name: str | None = None) -> str:
        sample = self._samples[name] if name else [""]
        if sample and not isinstance(sample[0], str):
            return f"TRY_CAST({place} AS DOUBLE)"
        # Beside decimal commas, a point may group thousands. So it makes a value unreadable.
        text = f"translate({place}, ',.', '.x')" if name and self._decimal_commas else place
        return f"coalesce(TRY_CAST({text} AS DOUBLE), TRY_CAST(trim({place}) AS BOOLEAN)::DOUBLE)"

    def _words(self, column: _Column, value: str, *, needed: bool) -> tuple[str, ...] | None:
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
        self._table.notes.append(
            f"Warning: {problem}. It is left out. Write it as numbers if decisions depend on it; "
            "naming it in env.ignore silences this."
        )
        return None

    def _coded(self, value: str, words: tuple[str, ...]) -> str:
        listed = ", ".join(f"lower({duckdb.ConstantExpression(word)})" for word in words)
        return f"list_position([{listed}], lower({value})) - 1"

    def _require_values(self, columns: list[_Column]) -> None:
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
            raise UsageError(f"{where} has no value in the column {column.name!r}. Fill it in.")
        flag = column.name in (self._roles.terminated, self._roles.truncated)
        kind = (
            f"list of {column.shape[0]} numbers"
            if column.shape
            else "yes or no"
            if flag
            else "plain, finite number"
        )
        advice = " Write numbers with one kind of decimal mark, and no mark between thousands." * bool(
            re.search(r"\d[.,'\s]\d", str(value))
        )
        raise UsageError(
            f"{where} has {value!r:.60} in the column {column.name!r}, which is no {kind}.{advice}"
        )

    def _write(self, numbers: list[str]) -> None:
        """Episodes are in the order of their names, so it does not matter how their rows are interleaved."""
        database, table = self._database, self._table
        database.execute(
            "CREATE TABLE episodes AS SELECT v0, row_number() OVER (ORDER BY TRY_CAST(v0 AS DOUBLE), v0) "
            "AS episode "
            "FROM (SELECT DISTINCT v0 FROM typed WHERE NOT blank)"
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
        rows = enumerate(csv.reader(itertools.islice(file, above, None), delimiter=delimiter), above + 1)
        return next(itertools.islice((number for number, cells in rows if cells), count - 1, None), count)
