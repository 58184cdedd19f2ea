"""What a factory returns for simulators that call in."""

from collections.abc import Sequence
from typing import Any, NoReturn

import dm_env

from raybow.actors.calls.server import Address
from raybow.actors.sources.envs.spaces import to_spec
from raybow.actors.sources.games.declared import declared
from raybow.common.errors import UsageError


class Listening(dm_env.Environment):
    """It has specs and an address. Nobody can step it."""

    def __init__(
        self, spaces: tuple[Any, Any], agents: Sequence[Any], address: Address, usual_elapsed: float
    ) -> None:
        self.address, self.usual_elapsed, self.possible_agents, self._spaces = (
            address,
            usual_elapsed,
            agents,
            spaces,
        )
        self.game = None
        if agents:
            self.game, self._observation, self._action, _ = declared(self, simultaneous=True)
        else:
            self._observation, self._action = to_spec(spaces[0], "observation"), to_spec(spaces[1], "action")

    def observation_space(self, agent: Any) -> Any:
        return self._spaces[0][agent] if type(self._spaces[0]) is dict else self._spaces[0]

    def action_space(self, agent: Any) -> Any:
        return self._spaces[1][agent] if type(self._spaces[1]) is dict else self._spaces[1]

    def observation_spec(self) -> Any:
        return self._observation

    def action_spec(self) -> Any:
        return self._action

    def reset(self) -> NoReturn:
        raise UsageError(f"Its simulators call in at {self.address}, so raybow cannot play it by itself.")

    def step(self, action: Any) -> NoReturn:
        self.reset()


def listen(
    observation_space: Any,
    action_space: Any,
    port: int = 8_000,
    *,
    host: str = "127.0.0.1",
    token: str | None = None,
    agents: Sequence[Any] | None = None,
    usual_elapsed: float = 1.0,
) -> Listening:
    """An environment for simulators that call in over HTTP, with the requests of `raybow serve`.

    Args:
        observation_space: A Gymnasium space, or a dict of them by agent.
        action_space: The same.
        port: Where to listen.
        host: Any address but loopback needs a token.
        token: What callers must send as `Authorization: Bearer TOKEN`. By default `RAYBOW_TOKEN`.
        agents: Their names, if there are several. They are a team.
        usual_elapsed: About how much time passes between two decisions. The default discount follows it.
    """
    if not port or not usual_elapsed > 0:
        raise UsageError("listen needs a port that its callers know, and a usual_elapsed above 0.")
    by_agent = next((list(x) for x in (observation_space, action_space) if type(x) is dict), ())
    return Listening(
        (observation_space, action_space),
        agents or by_agent,
        Address.checked(host, port, token),
        usual_elapsed,
    )
