"""A user's rule: a function from one observation to an action, or a class of such."""

import inspect
from typing import Any

from raybow.actors.sources.envs.faults import describe
from raybow.common.errors import UsageError
from raybow.common.utils.user_code import load_object

_OFFERED = ("mask", "info", "agent")


class Rule:
    """For one environment. What the user's code raises becomes a `UsageError` with its traceback."""

    def __init__(self, reference: str) -> None:
        self.name = reference
        found = load_object(reference)
        self._rule = self._call(found) if inspect.isclass(found) else found
        self._act = self._rule if callable(self._rule) else getattr(self._rule, "act", None)
        if not callable(self._act):
            raise UsageError(
                f"The rule {reference} must be a function, or a class with __call__ or act, that takes an "
                "observation and returns an action."
            )
        self._wanted = [
            name for name in _OFFERED if name in list(inspect.signature(self._act).parameters)[1:]
        ]

    def reset(self) -> None:
        if hasattr(self._rule, "reset"):
            self._call(self._rule.reset)

    def act(self, observation: Any, **offered: Any) -> Any:
        return self._call(self._act, observation, **{name: offered.get(name) for name in self._wanted})

    def _call(self, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (Exception, SystemExit) as error:
            raise UsageError(f"The rule {self.name} failed:\n{describe(error)}") from None
