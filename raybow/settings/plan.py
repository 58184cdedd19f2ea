"""The plan of a run: its settings, and what follows from them and from its environment."""

from collections.abc import Mapping
from typing import NamedTuple

from raybow.actors.evaluation.rounds import LEAST_ROUND
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.fingerprint import Fingerprint
from raybow.actors.sources.logs.log import Log
from raybow.common.config import Config
from raybow.common.networks.architecture import Architecture
from raybow.common.specs.env_spec import EnvSpec
from raybow.replay.layout import Layout
from raybow.settings.environment import held_out
from raybow.settings.players import PLAYER_KEYS, Named
from raybow.store.used_episodes import Used


class Plan(NamedTuple):
    """All that a worker needs to build itself."""

    config: Config
    maker: EnvMaker
    architecture: Architecture
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Warnings and notes are shown to the user at the start."""
    players: Mapping[str, Named | None] = dict.fromkeys(PLAYER_KEYS)
    """The opponent, the guide and the baseline, by their config keys."""
    shrinkage: Mapping[str, float] = {}
    """How large its frames were seen to be in the replay, as `Layout` takes it."""
    fingerprint: Fingerprint = Fingerprint()
    mostly_waits: bool = False
    """Whether the simulator's instances were seen to wait side by side on threads."""
    first_evaluation_seconds: float = 0.0
    """The processor time that the evaluator has to save up before it begins."""
    held_out_spec: EnvSpec | None = None
    """Under `eval.env_kwargs`, whose sets may be of other sizes."""
    log: Log | None = None
    used_episodes: Used | None = None
    """The logged episodes that shape this run's policy, or have shaped its first weights."""

    @property
    def spec(self) -> EnvSpec:
        return self.architecture.spec

    @property
    def shift_sizes(self) -> list[int]:
        """The rows of each of an actor's shifts. Simulators that wait all do so at once, and so get one."""
        actors, maker = self.config.actors, self.maker
        waiting = self.mostly_waits or maker.is_remote if actors.threads is None else actors.threads
        if not actors.central or maker.streams or waiting or actors.envs_per_actor == 1:
            return [actors.envs_per_actor]
        return [(actors.envs_per_actor + 1) // 2, actors.envs_per_actor // 2]

    @property
    def roles_on_gpu(self) -> tuple[str, ...]:
        """Those that share the learner's GPU, if it has one. Large images are slow to evaluate on a core."""
        if not self.config.actors.central:
            return ("learner",)
        # What a simulator needs may not be on the GPU's node.
        evaluator = self.architecture.large_convolutions and not self.config.actors.resources
        return "learner", "inference", *["evaluator"] * evaluator

    @property
    def sides(self) -> int:
        """Several, only among rivals."""
        game = self.config.game
        return len(self.spec.game.sides(game.kind, game.sides)) if self.spec.game else 1

    @property
    def meets_earlier_policies(self) -> bool:
        return self.sides > 1 and self.config.game.past_share > 0

    @property
    def instances_per_actor(self) -> int:
        """A vector is one."""
        return 1 if self.maker.streams else self.config.actors.envs_per_actor

    @property
    def evaluated_instances(self) -> int:
        per_actor, evaluation = self.instances_per_actor, self.config.eval
        if self.config.actors.threads and evaluation.episodes == "auto":  # They wait, and take no core.
            return per_actor
        if not self.can_spread or evaluation.processes == 1:
            return evaluation.width(per_actor)
        episodes = (
            max(LEAST_ROUND, evaluation.processes) if evaluation.episodes == "auto" else evaluation.episodes
        )
        return min(episodes, evaluation.width(per_actor) * evaluation.processes)

    @property
    def can_spread(self) -> bool:
        """Whether the evaluator's simulators can be in processes of their own."""
        return not self.maker.streams and not self.spec.game

    @property
    def evaluating_processes(self) -> int:
        return min(self.config.eval.processes, self.evaluated_instances) if self.can_spread else 1

    @property
    def evaluated_maker(self) -> EnvMaker:
        return held_out(self.maker, self.config)

    @property
    def layout(self) -> Layout:
        return Layout.of_shard(self.config, self.spec, self.shrinkage)

    @property
    def replay_bytes(self) -> int:
        return self.layout.bytes * self.config.replay.shards
