"""A stored policy behind HTTP."""

import gc
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from raybow.actors.calls.callers import viewpoint_of
from raybow.actors.calls.lines import Line, Lines
from raybow.actors.calls.request import Answer, Refusal, Request, as_arrays, as_json, refused_if_unreadable
from raybow.actors.calls.server import Address, Server
from raybow.actors.policies.rules import Rule
from raybow.actors.sources.protocol import Viewpoint
from raybow.common.batch_policy import BatchPolicy
from raybow.common.errors import UsageError, warn
from raybow.common.networks.network import Network
from raybow.common.policy_state import State
from raybow.common.questions import Asked, Reader
from raybow.common.specs.env_spec import NotFinite
from raybow.results.familiar import Familiar
from raybow.results.loading import Which, build_network
from raybow.store.locations import Location, for_reading, is_uri
from raybow.store.policies import StoredPolicy, read_policy

# Each size is a program of its own. With sets, it is one for each size of those too.
_BATCH_SIZES, _BATCH_SIZES_WITH_SETS = (1, 8, 64), (1, 16)
_FOLLOW_SECONDS, _FOLLOW_SECONDS_AT_A_URI = 1.0, 30.0


@dataclass
class _Memory:
    state: State | None = None


class _Ticket(NamedTuple):
    asked: Asked
    line: Line[_Memory] | None


class PolicyDesk:
    def __init__(self, network: Network, fallback: Rule | None, most_episodes: int) -> None:
        architecture = network.architecture
        self.spec, self._network, self._fallback = architecture.spec, network, fallback
        self._reader = Reader(self.spec, architecture.frame_stack)
        self._remembers = architecture.remembers
        self._no_memory = np.zeros((1, architecture.state_size), np.float32)
        self._lines: Lines[_Memory] = Lines(most_episodes)
        sizes = _BATCH_SIZES_WITH_SETS if self.spec.sets else _BATCH_SIZES
        self._policies = {size: BatchPolicy(network, size) for size in sizes}
        self._familiar, self._versions = Familiar(network), 1
        self._between_batches = threading.Lock()

    def load(self, stored: StoredPolicy) -> None:
        with self._between_batches:
            self._network.saver.from_arrays(None, stored.arrays)
            self._familiar, self._versions = Familiar(self._network), self._versions + 1

    def health(self) -> dict[str, Any]:
        return {"policies_loaded": self._versions, "episodes": len(self._lines)}

    def accept(self, request: Request, digest: int) -> Answer | _Ticket:
        line, earlier = self._lines.find(request, digest) if self._remembers else (None, None)
        if earlier is not None:
            return earlier
        with refused_if_unreadable():
            self._reader.seat_of(request.agent)
            outcome = Answer(action=None) if request.ends else self._read(request)
        if self._remembers and line is None and not request.ends:
            if request.step:
                raise Refusal(
                    409,
                    f"Episode {request.episode!r} is unknown. It must begin with step 0, and may have been "
                    "dropped after a long silence.",
                )
            line = self._lines.open(request, _Memory)
        if line is not None:
            self._lines.heard(line, request, digest)
            line.answer = outcome if isinstance(outcome, Answer) else None
        return outcome if isinstance(outcome, Answer) else _Ticket(outcome, line)

    def answer(self, tickets: list[_Ticket]) -> list[Answer]:
        alike, most, answers = defaultdict(list), max(self._policies), dict[int, Answer]()
        for number, ticket in enumerate(tickets):
            alike[id(ticket.asked.sized), ticket.asked.seat].append(number)
        with self._between_batches:
            for numbers in alike.values():
                for batch in (numbers[at : at + most] for at in range(0, len(numbers), most)):
                    answers.update(zip(batch, self._decide([tickets[n] for n in batch]), strict=True))
        return [answers[number] for number in range(len(tickets))]

    def _read(self, request: Request) -> Asked | Answer:
        if request.observation is None:
            raise Refusal(422, "observation: Field required.")
        observation = as_arrays(request.observation)
        try:
            asked = self._reader.read(observation, request.mask, request.agent)
            reason = self._fallback and self._familiar.stranger_in(asked.arrays)
        except NotFinite as error:
            if self._fallback is None:
                raise
            asked, reason = (
                self._reader.read(observation, request.mask, request.agent, finite=False),
                str(error),
            )
        if not (reason and self._fallback):
            return asked
        mask = (
            asked.sized.spec.own_mask(observation, request.mask) if self.spec.game is None else request.mask
        )
        viewpoint = viewpoint_of(asked, observation, None if mask is None else as_arrays(mask))
        return Answer(
            action=as_json(_legal_action(self._fallback, viewpoint, asked)), fallback=True, reason=reason
        )

    def _decide(self, tickets: list[_Ticket]) -> list[Answer]:
        size = min(size for size in self._policies if size >= len(tickets))
        before = [line.held.state if line else None for _, line in tickets]
        each = [asked.stacks_after(state) for (asked, _), state in zip(tickets, before, strict=True)]

        def padded(rows: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(rows).take(np.arange(size), axis=0, mode="clip")

        decision, state = self._policies[size].decide(
            {name: padded([stacks[name] for stacks in each]) for name in each[0]},
            padded([asked.mask for asked, _ in tickets]),
            padded([x.memory if x else self._no_memory for x in before]) if self._remembers else None,
        )
        actions = tickets[0].asked.actions(np.asarray(decision.actions)[: len(tickets)])
        answers = [Answer(action=as_json(action)) for action in actions]
        for row, (_, line) in enumerate(tickets):
            if line is not None:
                line.held.state, line.answer = State(each[row], state.memory[row, None].copy()), answers[row]
        return answers


def _legal_action(rule: Rule, viewpoint: Viewpoint, asked: Asked) -> Any:
    masks = asked.sized.masks
    action = rule.act(viewpoint)
    numbers = (
        None if viewpoint.actions.encode(action) is None else masks.actions.encode(viewpoint.widen(action))
    )
    if numbers is None or not masks.allows(asked.mask, numbers[None])[0]:
        raise UsageError(f"{rule.name} was to answer, but played {action!r:.80}, which is not legal.")
    return action


def serve(
    directory: Location,
    address: Address,
    *,
    checkpoint: Which,
    torso: str | None,
    fallback: str | None,
    follow: bool,
    most_episodes: int,
    tell: Callable[[str], None],
) -> None:
    """Until it is interrupted."""

    def read() -> StoredPolicy:
        with for_reading(directory) as run:
            return read_policy(run, checkpoint)

    stored = read()
    desk = PolicyDesk(build_network(stored, torso), Rule(fallback) if fallback else None, most_episodes)
    gc.freeze()  # Each full collection would otherwise go through all of TensorFlow's objects.
    server, complained = Server(desk, address), False
    try:
        tell(f"Serving the policy of {directory} at {server.address}")
        while True:
            try:
                server.failure.result(_FOLLOW_SECONDS_AT_A_URI if is_uri(directory) else _FOLLOW_SECONDS)
            except TimeoutError:
                if not follow:
                    continue
            try:
                newer = read()
                if newer.architecture != stored.architecture:
                    raise UsageError("Its policy now has another network.")
                if not all(np.array_equal(x, stored.arrays[name]) for name, x in newer.arrays.items()):
                    desk.load(stored := newer)
                    tell(f"Serving its new {checkpoint} policy.")
                complained = False
            except UsageError as error:
                if not complained:
                    warn(f"{directory} cannot be followed, so the policy at hand stays. {error}")
                complained = True
    finally:
        server.close()
