"""The desk of a run whose simulators call in: it answers at once, and keeps the steps and the returns."""

import heapq
import math
import random
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from raybow.actors.adders import Adder
from raybow.actors.calls.callers import MOST_STREAMS, Call, Callers, viewpoint_of
from raybow.actors.calls.lines import Line, Lines
from raybow.actors.calls.request import Answer, Refusal, Request, as_arrays, as_json, refused_if_unreadable
from raybow.actors.policies import Policy, Trained
from raybow.actors.protocol import Scored
from raybow.actors.sources.envs.protocol import FIRST, LAST, MID
from raybow.actors.sources.protocol import Moves
from raybow.common.items import Chunk
from raybow.common.messages import Arrays
from raybow.common.questions import Reader
from raybow.common.specs.env_spec import EnvSpec

# Callers are never held up. Steps that the learner has no use for yet are dropped, the oldest first.
_MOST_CHUNKS, _MOST_RETURNS = 64, 4_096
_TRIAL_LEASE_SECONDS, _TRAINING_LEASE_SECONDS = 3.0, 5.0
_MOST_AWAITED = 512
# An episode may have begun before this server did. It is learnt from, but has no return.
_MOST_BEGUN_AT_ONE = 16


@dataclass(eq=False)
class _Episode:
    player: Policy
    whole: bool  # It was seen from its first request on.
    lines: list["Line[_Stream]"] = field(default_factory=list)  # that are open
    returns: list[float] = field(default_factory=list)  # of its agents that are out
    steps: int = 0
    lost: bool = False


@dataclass(eq=False)
class _Stream:
    number: int
    episode: _Episode
    earned: float = 0.0
    masked: bool = False  # Some of its requests had a mask.


class _Ticket(NamedTuple):
    line: Line[_Stream]
    call: Call


class Switchboard:
    """During a *trial*, the evaluated policy plays half of the new episodes, or all if nobody trains.

    Its episodes are learnt from like any others. They count in the order in which they began, since those
    that end first are no fair sample.
    """

    def __init__(
        self,
        spec: EnvSpec,
        source: Callers,
        evaluated: Trained,
        baseline: Policy | None,
        training: tuple[Policy, Adder] | None,
        memory: int,
    ) -> None:
        self.spec, self._source, self._reader = spec, source, Reader(spec, 1, exact=True)
        self._evaluated, self._baseline = evaluated, baseline
        self._behaviour: Policy = training[0] if training else evaluated
        self._adder = training[1] if training else None
        self._lines: Lines[_Stream] = Lines(MOST_STREAMS, self._drop)
        self._episodes: dict[str, _Episode] = {}
        self._free = list(range(MOST_STREAMS))
        self._idle = Moves.none(source, memory)  # type: ignore[arg-type]
        self._moves, self._no_force = self._idle, self._idle.actions - 1
        self._trial: deque[_Episode] = deque()
        self._player: Policy = evaluated
        self._trial_until = self._training_until = -math.inf
        self._rng, self._begun_at_one, self._heard_at = random.Random(0), 0, time.monotonic()
        self.lock = threading.Condition()
        """Other threads hold it around all their calls. It is notified of each new chunk."""
        self.chunks: deque[Chunk] = deque(maxlen=_MOST_CHUNKS)
        self.returns: deque[float] = deque(maxlen=_MOST_RETURNS)
        """Of the episodes of training."""

    def note_training(self) -> None:
        self._training_until = time.monotonic() + _TRAINING_LEASE_SECONDS

    def begin_trial(self, weights: Arrays | None) -> None:
        """Of these weights, or else of the baseline."""
        self._trial.clear()
        if weights is not None:
            self._evaluated.load(weights)
        self._player = self._baseline if weights is None and self._baseline else self._evaluated
        self._trial_until, self._heard_at = time.monotonic() + _TRIAL_LEASE_SECONDS, time.monotonic()

    def scored(self, most: int) -> Scored:
        """The trial's next episodes, as far as they have ended. Those whose caller has gone are left out."""
        self._trial_until, found = time.monotonic() + _TRIAL_LEASE_SECONDS, list[_Episode]()
        while self._trial and len(found) < most:
            first = self._trial[0]
            if first.lines and not first.lost and not all(map(self._lines.is_overdue, first.lines)):
                break
            found += [first] * (not first.lines and not first.lost)
            self._trial.popleft()
        returns = [fmean(episode.returns) for episode in found]
        return Scored(returns, sum(episode.steps for episode in found), time.monotonic() - self._heard_at)

    def health(self) -> dict[str, Any]:
        return {"episodes": len(self._episodes)}

    def accept(self, request: Request, digest: int) -> Answer | _Ticket:
        with self.lock:
            line, earlier = self._lines.find(request, digest)
            if earlier is not None:
                return earlier
            with refused_if_unreadable():
                self._reader.seat_of(request.agent)
                if line is None and request.ends:  # as where the end is sent twice
                    return Answer(action=None)
                if line is not None and None in (request.reward, request.elapsed):
                    raise Refusal(422, "reward and elapsed must be finite numbers, and not null.")
                asked, viewpoint = None, None
                if request.observation is None and not request.ends:
                    raise Refusal(422, "observation: Field required.")
                if request.observation is not None and not request.terminated:
                    observation = as_arrays(request.observation)
                    asked = self._reader.read(observation, request.mask, request.agent, over=request.ends)
                    mask = None if request.mask is None else as_arrays(request.mask)
                    viewpoint = None if request.ends else viewpoint_of(asked, observation, mask)
            step_type = FIRST if line is None else LAST if request.ends else MID
            line = line or self._open(request)
            self._lines.heard(line, request, digest)
            self._heard_at, stream, reward = line.heard_at, line.held, request.reward or 0.0
            if asked and request.ends and request.mask is None and stream.masked:
                asked = asked._replace(mask=asked.mask & False)  # An empty mask stands for an unknown one.
            stream.masked |= request.mask is not None
            stream.earned += reward
            stream.episode.steps += step_type != FIRST
            elapsed = math.nan if asked is None else 1.0 if request.elapsed is None else request.elapsed
            discount = float(not request.terminated)
            return _Ticket(line, Call(stream.number, step_type, reward, discount, elapsed, asked, viewpoint))

    def answer(self, tickets: list[_Ticket]) -> list[Answer]:
        with self.lock:
            size = self._source.size
            return [x for at in range(0, len(tickets), size) for x in self._answer(tickets[at : at + size])]

    def _answer(self, tickets: list[_Ticket]) -> list[Answer]:
        turns, rows = self._source.turns([ticket.call for ticket in tickets])
        if self._adder and (chunk := self._adder.add(*self._source.for_learning(self._moves, turns))):
            self.chunks.append(chunk)
            self.lock.notify()
        players = [ticket.line.held.episode.player for ticket in tickets]
        stored, exact = [x.copy() for x in self._idle[:5]], dict[int, Any]()
        for player in {id(each): each for each in players}.values():
            own = [row for row, each in zip(rows, players, strict=True) if each is player]
            moves = player.act(self._source.only(turns, own), self._no_force)
            for ours, theirs in zip(stored, moves[:5], strict=True):
                if ours.shape == theirs.shape:  # A rule has no memory.
                    ours[own] = theirs[own]
            stored[1][own] |= player is self._baseline
            exact |= moves.exact
        self._moves = Moves(*stored)  # type: ignore[arg-type]
        for (line, call), row in zip(tickets, rows, strict=True):
            if call.viewpoint is None or call.asked is None:
                line.answer = Answer(action=None)
                self._close(line)
            else:
                own_action = (
                    exact[row] if row in exact and not self.spec.game else call.asked.action(stored[0][row])
                )
                line.answer = Answer(action=as_json(own_action))
        return [ticket.line.answer or Answer(action=None) for ticket in tickets]

    def _open(self, request: Request) -> Line[_Stream]:
        def stream() -> _Stream:
            if not self._free:  # Some have just ended, and their last steps are still to be stored.
                raise Refusal(429, f"{MOST_STREAMS} episodes are running, which is the limit.")
            if (name := str(request.episode)) not in self._episodes:
                self._begun_at_one = (self._begun_at_one + 1) * (request.step == 1)
                if self._begun_at_one > _MOST_BEGUN_AT_ONE:
                    raise Refusal(409, "Episode after episode begins with step 1. Count from 0.")
                self._episodes[name] = self._begin(whole=not request.step)
            return _Stream(heapq.heappop(self._free), self._episodes[name])

        line = self._lines.open(request, stream)
        line.held.episode.lines.append(line)
        return line

    def _begin(self, *, whole: bool) -> _Episode:
        now = time.monotonic()
        wanted = now < self._trial_until and len(self._trial) < _MOST_AWAITED and whole
        if not wanted or (now < self._training_until and self._rng.random() < 0.5):
            return _Episode(self._behaviour, whole)
        self._trial.append(episode := _Episode(self._player, whole))
        return episode

    def _drop(self, line: Line[_Stream]) -> None:
        """The episode's other agents go on, but an episode of the same name is a new one from here on."""
        self._forget(line)
        line.held.episode.lost = True
        self._close(line)

    def _forget(self, line: Line[_Stream]) -> None:
        if self._episodes.get(line.key[0]) is line.held.episode:
            del self._episodes[line.key[0]]

    def _close(self, line: Line[_Stream]) -> None:
        episode = line.held.episode
        heapq.heappush(self._free, line.held.number)
        episode.lines.remove(line)
        episode.returns.append(line.held.earned)
        if not episode.lines:
            self._forget(line)
            if episode.player is self._behaviour and episode.whole and not episode.lost:
                self.returns.append(fmean(episode.returns))
