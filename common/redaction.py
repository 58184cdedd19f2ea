"""Keeps secrets out of all that is shown or shared.

A secret is a value under a name such as `api_key` or `password`, or a URL's password or signature. A
simulator's errors may quote one, so each process remembers those of its settings and masks them in any text.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credential|cookie|signature|authorization"
    r"|(api|access|account|app|auth|licen[cs]e|private|secret|subscription)_?key"
    r"|(?<![a-z])(auth|bearer|jwt|(pass|pwd?|sig)$))(?P<rest>s?(_\w*)?)$"
)
_RANDOM_TEXT = re.compile(r"(?=.*\d)\S{8,}|\S{20,}")
_URL_PASSWORD = re.compile(
    r"(?P<before>://[^\s/:@]*:(?!\d+[/?#])|(?:http|ws)s?://(?=[^\s/:]+@))(?P<value>[^\s'\"]+)(?=@)"
)
_PARAMETER = re.compile(r"(?P<before>[?&;](?P<name>[\w.-]+)=)(?P<value>[^\s'\"&;]+)")
_SHORTEST_IN_TEXT = 4  # A shorter secret would mask ordinary words and numbers.

_remembered: set[str] = set()


def masked(data: Any) -> Any:
    """A copy of nested settings, with `MASK` in place of each secret."""
    return _replaced(data, lambda secret: MASK)


def secrets_in(data: Any) -> list[str]:
    found: list[str] = []

    def note(secret: str) -> str:
        found.append(secret)
        return MASK

    _replaced(data, note)
    return found


def remember(data: Any) -> None:
    """From now on, `redacted` masks the secrets of these settings too, also where a text escapes them."""
    for secret in secrets_in(data):
        if len(secret) >= _SHORTEST_IN_TEXT:
            _remembered.update([secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]])


def redacted(text: str) -> str:
    for secret in sorted(_remembered, key=len, reverse=True):
        as_a_word = rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])"
        text = text.replace(secret, MASK) if _RANDOM_TEXT.fullmatch(secret) else re.sub(as_a_word, MASK, text)
    return masked(text)


def _replaced(data: Any, replace: Callable[[str], str], name: str = "") -> Any:
    """All that is nested under a secret's name is secret too."""
    if isinstance(data, Mapping):
        inherited = "secret" if _is_secret(name, data) else None
        return {key: _replaced(value, replace, inherited or str(key)) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_replaced(value, replace, name) for value in data]
    if _is_secret(name, data):
        return replace(str(data))
    if not isinstance(data, str):
        return data
    text = _URL_PASSWORD.sub(lambda url: url["before"] + replace(url["value"]), data)
    return _PARAMETER.sub(lambda pair: pair["before"] + _replaced(pair["value"], replace, pair["name"]), text)


def _is_secret(name: str, value: Any) -> bool:
    """Not `use_token: true`, `max_tokens: 512`, `password_file: ...` or `sort_key: price`."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z0-9])|\W", "_", name).lower()
    if value in (None, "") or isinstance(value, bool | float) or name.endswith(("_file", "_path", "_dir")):
        return False
    if found := _SECRET_NAME.search(name):
        return not (found["rest"] and isinstance(value, int))
    return name.endswith("key") and isinstance(value, str) and bool(_RANDOM_TEXT.fullmatch(value))
