"""Reads and writes YAML so that values mean what people type, within limits of size and nesting."""

import re
from pathlib import Path
from typing import Any

import yaml

from raybow.common.errors import UsageError

MOST_BYTES = 256 * 1024
MOST_LEVELS = 20

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_WHOLE = rf"(?!0[0-9_]){_DIGITS}"  # With a leading zero it is a code, such as a postcode, and stays text.
_PLAIN_VALUES = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": rf"[-+]?{_WHOLE}",
    "float": rf"[-+]?(?:(?:{_WHOLE}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?|\.inf|\.nan)",
}
"""All else is text. In PyYAML's YAML 1.1, `NO` is false, `010` is 8, `1:30` is 90 and `1e-4` text."""


class _Dumper(yaml.SafeDumper):
    """Quotes any text that this module or a YAML 1.1 reader would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {}  # noqa: RUF012

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self._level = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(
                problem="aliases are not supported: write the value out", problem_mark=mark
            )
        if self._level > MOST_LEVELS:
            raise yaml.MarkedYAMLError(
                problem=f"nested more than {MOST_LEVELS} levels deep", problem_mark=mark
            )
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        return node

    def fetch_flow_collection_start(self, token: Any) -> None:
        # The scanner runs ahead of `compose_node`, in quadratic time, over a long run of brackets.
        if self.flow_level > MOST_LEVELS:
            raise yaml.MarkedYAMLError(
                problem=f"nested more than {MOST_LEVELS} levels deep", problem_mark=self.get_mark()
            )
        super().fetch_flow_collection_start(token)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key_node, _ in node.value:
            key = self.construct_object(key_node)
            if key in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key!r} is repeated", problem_mark=key_node.start_mark
                )
            seen.add(key)
        return mapping


for _kind, _pattern in _PLAIN_VALUES.items():
    for _class in _Loader, _Dumper:
        _class.add_implicit_resolver(f"tag:yaml.org,2002:{_kind}", re.compile(rf"(?:{_pattern})\Z"), None)


def parse(text: str | bytes, source: str) -> Any:
    try:
        # Under an ASCII locale, Python keeps the other bytes of a command line as surrogates.
        return yaml.load(text.encode(errors="surrogateescape") if isinstance(text, str) else text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(
            f"{source}{line}: {', '.join(filter(None, [error.context, error.problem]))}."
        ) from None
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{source} is not UTF-8 text ({error.reason}, at {error.position}). Save it as UTF-8."
        ) from None
    except ValueError as error:
        raise UsageError(f"{source}: {error}.") from None


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MOST_BYTES:
        raise UsageError(f"{path} is larger than {MOST_BYTES // 1024} KiB, the limit for a config file.")
    return text


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
