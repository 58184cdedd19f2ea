"""Reads and writes YAML with numbers as people type them, within limits of size and nesting."""

import re
from pathlib import Path
from typing import Any

import yaml

from raybow.common.errors import UsageError

MOST_BYTES = 256 * 1024
MOST_LEVELS = 20

_INT, _FLOAT, _DATE = (f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "timestamp"))
_DIGITS = r"[0-9]+(?:_[0-9]+)*"


class _Numbers(yaml.resolver.Resolver):
    """YAML 1.1 reads `1e-4` as text, `010` as 8 and `1:30` as 90. Here numbers are decimal, as in Python."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT, _DATE)]
        for first, resolvers in yaml.resolver.Resolver.yaml_implicit_resolvers.items()
    }


_Numbers.add_implicit_resolver(_INT, re.compile(rf"[-+]?{_DIGITS}$"), list("-+0123456789"))
_Numbers.add_implicit_resolver(
    _FLOAT,
    re.compile(rf"[-+]?(?:(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?|\.inf|\.nan)$"),
    list("-+0123456789."),
)


class _Dumper(_Numbers, yaml.SafeDumper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        yaml.SafeDumper.__init__(self, *args, **kwargs)

    def ignore_aliases(self, data: Any) -> bool:
        return True


class _Loader(_Numbers, yaml.SafeLoader):
    def __init__(self, text: str | bytes) -> None:
        yaml.SafeLoader.__init__(self, text)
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


_Loader.add_constructor(_INT, lambda loader, node: int(node.value))


def parse(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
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


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MOST_BYTES:
        raise UsageError(f"{path} is larger than {MOST_BYTES // 1024} KiB, the limit for a config file.")
    return parse(text, str(path))


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
