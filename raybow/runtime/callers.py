"""Builds what answers simulators that call in: an actor, or a host for `raybow eval`."""

from typing import TYPE_CHECKING, Any

from raybow.actors.calls.actor import CalledActor, Host
from raybow.actors.calls.callers import Callers
from raybow.actors.calls.switchboard import Switchboard
from raybow.actors.exploration.behaviour import Behaviour
from raybow.actors.exploration.schedule import Schedule
from raybow.actors.policies.follower import WeightFollower
from raybow.actors.sender import Sender
from raybow.actors.shift import adder_for
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.common.config import Config
from raybow.common.utils import seeding
from raybow.results.named_policies import policy_of
from raybow.settings.plan import Plan
from raybow.settings.players import Named

if TYPE_CHECKING:
    from raybow.common.networks.network import Network


def called_actor(plan: Plan, network: "Network", evaluated: "Network", incarnation: int) -> CalledActor:
    from raybow.actors.policies.network import NetworkPolicy

    config, rng = plan.config, seeding.generator(plan.config.seed, "actor", 0, incarnation)
    source: Any = Callers(plan.spec, config)
    guide, baseline = (
        policy_of(plan.players[key], source, config.seed) for key in ("guide.policy", "eval.baseline")
    )
    own = WeightFollower(NetworkPolicy(network, source, rng), background=True)
    behaviour = Behaviour(config, source, own, None, guide, Schedule(rng, 0, 1))
    training = behaviour.policy, adder_for(config, source, plan.layout, 0.0)
    board = Switchboard(
        plan.spec, source, NetworkPolicy(evaluated, source), baseline, training, config.network.memory
    )
    return CalledActor(board, _address(plan.maker), behaviour, Sender(config, plan.layout))


def evaluating_host(config: Config, maker: EnvMaker, network: "Network", baseline: Named | None) -> Host:
    from raybow.actors.policies.network import NetworkPolicy

    source: Any = Callers(spec := network.architecture.spec, config)
    players = NetworkPolicy(network, source), policy_of(baseline, source, config.seed)
    return Host(Switchboard(spec, source, *players, None, config.network.memory), _address(maker))


def _address(maker: EnvMaker) -> Any:
    """The factory is asked in this process, so that no token travels in a plan."""
    return maker.make(0).address
