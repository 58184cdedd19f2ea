"""Small environments with actions of many parts, whose action values are known in closed form."""

import gymnasium
import numpy as np
import tree
from gymnasium import spaces


class Episodes(gymnasium.Env):
    """Shows one of two cues and the time, for `length` steps. It takes only actions of its space."""

    observation_space = spaces.MultiDiscrete([2, 3])
    length = 2

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.draw(), {}

    def draw(self):
        self.cue = int(self.np_random.integers(2))
        return np.array([self.cue, self.time])

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(self.pay(action))
        self.time += 1
        return self.draw(), reward, self.time == self.length, False, {}


class Valves(Episodes):
    """Each part pays 0, 1/3, 2/3 or 1, in an order that depends on the part and the cue."""

    def __init__(self, parts=12):
        self.action_space = spaces.MultiDiscrete([4] * parts)
        self.parts = np.arange(parts)

    def table(self, cue):
        return (np.arange(4) + self.parts[:, None] * (1 + cue) + cue) % 4 / 3

    def pay(self, action):
        return self.table(self.cue)[self.parts, action].sum()


class MaskedValves(Valves):
    """One value of each part is masked at random, which the observation does not show."""

    def draw(self):
        self.mask = np.arange(4) != self.np_random.integers(4, size=(len(self.parts), 1))
        return super().draw()

    def action_masks(self):
        return self.mask.ravel()

    def pay(self, action):
        assert self.mask[self.parts, action].all()
        return super().pay(action)


class JobAndMachine(Episodes):
    """Each job pays on one machine alone, and costs elsewhere. The job that pays most there also costs most.

    So on average over the machines, that job is the worst. Ten switches make the space too large for a table.
    """

    length = 1

    def __init__(self, size=8):
        self.size = size
        self.action_space = spaces.Dict(
            job=spaces.Discrete(size), machine=spaces.Discrete(size), switches=spaces.MultiBinary(10)
        )

    def best(self, cue):
        job = 1 + 2 * cue
        return job, self.machine_of(job, cue)

    def machine_of(self, job, cue):
        return (3 * job + cue + 1) % self.size

    def pay(self, action):
        stake = 2 if action["job"] == self.best(self.cue)[0] else 1
        fits = action["machine"] == self.machine_of(action["job"], self.cue)
        return (stake if fits else -stake) + np.mean(action["switches"] == self.cue)


class SetPoint(Episodes):
    """Costs the square of each dial's distance from its set point, as a share of its range."""

    length = 1
    low, high = np.float32([-2, 10]), np.float32([1, 50])
    action_space = spaces.Box(low, high)

    def target(self, cue):
        return self.low + (self.high - self.low) * np.array([[0.3, 0.85], [0.6, 0.1]])[cue]

    def pay(self, action):
        return -np.sum(np.square((action - self.target(self.cue)) / (self.high - self.low)))


class Generous(Episodes):
    """A force of ±100 of which ±1 is of use, a number of units up to 2,000, and a switch."""

    length = 1
    WANTED = ((-0.5, 300), (0.8, 400))
    action_space = spaces.Dict(
        force=spaces.Box(-100, 100), units=spaces.Discrete(2_001), switch=spaces.Discrete(2)
    )

    def pay(self, action):
        force, units = self.WANTED[self.cue]
        misses = abs(action["force"][0] - force), abs(action["units"] - units) / 50
        return (action["switch"] == self.cue) - np.log1p(misses).sum()


class Masked(Episodes):
    """Two parts of `size` values and maybe a dial. It gives its mask in any form, from any source.

    Per part, the cue bars one value of each. A joint mask allows the pairs whose sum has its parity.
    """

    def __init__(self, size=70, form="row", source="method", dial=False, stuck_at=None):
        self.size, self.form, self.source, self.stuck_at = size, form, source, stuck_at
        parts = {"job": spaces.Discrete(size), "tools": spaces.Dict(machine=spaces.Discrete(size))}
        self.action_space = spaces.Dict(parts | ({"speed": spaces.Box(1, 2)} if dial else {}))
        if source == "method":
            self.action_masks = self.mask
        if source == "observation":
            self.cue = self.time = 0
            masks = tree.map_structure(lambda x: spaces.MultiBinary(x.shape), self.mask())
            masks = (
                spaces.Dict(job=masks["job"], tools=spaces.Dict(masks["tools"])) if form == "nest" else masks
            )
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=masks)

    def mask(self):
        values = np.arange(self.size)
        job, machine = values != self.cue, (values != 1 - self.cue) & (self.time != self.stuck_at)
        return {
            "row": np.concatenate([job, machine]),
            "nest": {"job": job, "tools": {"machine": machine}},
            "joint": (values[:, None] + values) % 2 == self.cue,
            "short": job[1:],
        }[self.form]

    def reset(self, **options):
        return self.with_mask(*super().reset(**options))

    def step(self, action):
        return self.with_mask(*super().step(action))

    def with_mask(self, observation, *rest):
        if self.source == "observation":
            observation = {"x": observation, "action_mask": self.mask()}
        return observation, *rest[:-1], {"action_mask": self.mask()} if self.source == "info" else {}

    def pay(self, action):
        job, machine = action["job"], action["tools"]["machine"]
        assert (job + machine) % 2 == self.cue if self.form == "joint" else job != self.cue != 1 - machine
        return job == 2
