"""PettingZoo environments whose values are known, and some that break its protocol."""

import functools

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Turns(AECEnv):
    """The bookkeeping. A game has `start`, `look` and `move`, which gives the rewards and who is next."""

    possible_agents = ("first", "second")
    metadata = {}  # noqa: RUF012

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.agents, self.agent_selection = [], self.possible_agents[0]
        self.rewards, self._cumulative_rewards, self.infos = {}, {}, {}
        self.terminations, self.truncations = {}, {}
        for agent in getattr(self, "starters", self.possible_agents):
            self.join(agent)
        self.start()

    def join(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent] = self.truncations[agent] = False
        self.infos[agent] = {}

    def observe(self, agent):
        return self.look(self.possible_agents.index(agent))

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        assert self.action_space(agent).contains(action)
        self._cumulative_rewards[agent] = 0
        rewards, following = self.move(self.possible_agents.index(agent), action)
        self.rewards = {a: r for a, r in zip(self.possible_agents, rewards, strict=True) if a in self.agents}
        if following is None:
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection = self.possible_agents[following]
        self._accumulate_rewards()
        self._deads_step_first()


class Nim(Turns):
    """Take 1 to 3 stones, and win with the last. The mask is in the info."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, stones=10):
        self.stones = stones

    def observation_space(self, agent):
        return spaces.Discrete(self.stones + 1)

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def start(self):
        self.left = self.stones
        self.move(1, 0)

    def look(self, seat):
        return self.left

    def move(self, seat, action):
        assert action <= self.left
        self.left -= action
        self.infos = {agent: {"action_mask": np.arange(1, 4) <= self.left} for agent in self.agents}
        return ((0, 0), 1 - seat) if self.left else ((1 - 2 * seat, 2 * seat - 1), None)

    def render(self):
        return np.full((8, 8, 3), 20 * self.left, np.uint8)


def perfect_nim(left):
    return left % 4 or 1


class Tree(Turns):
    """A table of states: who moves, and for each action its outcomes as (chance, rewards, next state)."""

    def observation_space(self, agent):
        return spaces.Discrete(len(self.STATES))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def start(self):
        self.now = 0

    def look(self, seat):
        return self.now or 0

    def move(self, seat, action):
        outcomes = self.STATES[self.now][1 + action]
        _, rewards, self.now = outcomes[self.rng.choice(len(outcomes), p=[each[0] for each in outcomes])]
        return rewards, None if self.now is None else self.STATES[self.now][0]

    @classmethod
    @functools.cache
    def values(cls, state):
        """`[action, seat]`, undiscounted, if each seat plays what is best for it from there on."""

        def after(following):
            if following is None:
                return 0
            values = cls.values(following)
            return values[values[:, cls.STATES[following][0]].argmax()]

        return np.array([sum(p * (np.array(r) + after(s)) for p, r, s in x) for x in cls.STATES[state][1:]])


class Duel(Tree):
    """Zero-sum. The first seat moves twice in a row, and is paid on the second's turns."""

    STATES = (
        (0, [(1, (1, -1), 1)], [(1, (0, 0), 2)]),
        (0, [(1, (0, 0), 3)], [(1, (-3, 3), 2)]),
        (1, [(1, (4, -4), None)], [(1, (-1, 1), 4)]),
        (1, [(1, (2, -2), 4)], [(1, (8, -8), None)]),
        (0, [(1, (2, -2), None)], [(1, (-2, 2), None)]),
    )


class Gamble(Tree):
    """Not zero-sum, and chance decides whether the second seat gets its two moves, or none."""

    STATES = (
        (0, [(0.5, (2, 0), None), (0.5, (0, 0), 1)], [(1, (1, 1), 3)]),
        (1, [(1, (3, 1), 2)], [(1, (9, -2), None)]),
        (1, [(1, (9, -3), None)], [(1, (1, 2), 3)]),
        (0, [(1, (2, 1), None)], [(1, (1, 4), None)]),
    )


class Secret(Turns):
    """The first seat is shown a card once, and must name it two turns later. The second may only guess."""

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def start(self):
        self.card, self.time = self.rng.integers(2), 0

    def look(self, seat):
        return 1 + self.card if (seat, self.time) == (0, 0) else 0

    def move(self, seat, action):
        self.time += 1
        if self.time < 5:
            return (0, 0), 1 - seat
        return ((1, -1) if action == self.card else (-1, 1)), None


class Relay(Turns):
    """`early` is out after its move, and `late` joins then. The others' play ends at a time limit."""

    possible_agents = ("early", "steady", "late")
    starters = ("early", "steady")

    def observation_space(self, agent):
        return spaces.Box(0, 100, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def start(self):
        self.time, self.shown = 0, np.zeros(1, np.float32)

    def look(self, seat):
        self.shown[:] = 10 * self.time + seat
        return self.shown

    def move(self, seat, action):
        self.time += 1
        if seat == 0:
            self.terminations["early"] = True
            self.join("late")
        if self.time == 4:
            self.truncations = dict.fromkeys(self.agents, True)
        return (1, 2, 4), 2 if seat == 1 else 1


class Together(ParallelEnv):
    """The bookkeeping for a shared reward. A game has `look` and `pay`, and a new cue at each step."""

    length = 4
    metadata = {}  # noqa: RUF012

    def reset(self, seed=None, options=None):
        if seed is not None or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(seed)
        self.agents, self.time = list(self.possible_agents), 0
        return self.show(), {agent: {} for agent in self.agents}

    def show(self):
        self.cue = self.rng.integers(3)
        return {agent: self.look(agent) for agent in self.agents}

    def step(self, actions):
        assert all(self.action_space(agent).contains(actions[agent]) for agent in self.agents)
        self.time += 1
        reward, over = self.pay(actions), self.time == self.length
        result = self.show(), *(dict.fromkeys(self.agents, x) for x in (reward, over, False, {}))
        self.agents = [] if over else self.agents
        return result


class Posts(Together):
    """Three like agents see the same. They are paid only if each takes another post, the first the cue's."""

    possible_agents = (0, 1, 2)

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def look(self, agent):
        return self.cue

    def pay(self, actions):
        return float(actions[0] == self.cue and len(set(actions.values())) == 3)


class Crew(Together):
    """Each seat sees the cue in another form, and earns a third by an action of another kind."""

    possible_agents = ("pilot", "gunner", "stoker")
    SEEN = (
        spaces.Discrete(3, start=1),
        spaces.Dict(light=spaces.Box(5, 9, (2,)), action_mask=spaces.MultiBinary(5)),
        spaces.MultiBinary(3),
    )
    ACTIONS = spaces.Discrete(3, start=-1), spaces.Discrete(5), spaces.Box(0, 2, (1,))

    def observation_space(self, agent):
        return self.SEEN[self.possible_agents.index(agent)]

    def action_space(self, agent):
        return self.ACTIONS[self.possible_agents.index(agent)]

    def look(self, agent):
        light = {"light": np.float32([5 + self.cue, 9]), "action_mask": np.int8(np.arange(5) != self.cue)}
        return {"pilot": self.cue + 1, "gunner": light, "stoker": np.int8(np.arange(3) == self.cue)}[agent]

    def pay(self, actions):
        assert actions["gunner"] != self.cue
        right = actions["pilot"] == self.cue - 1, actions["gunner"] == self.cue + 2
        return float(sum(right) + 1 - abs(actions["stoker"][0] - self.cue)) / 3


class Pennies(Together):
    possible_agents = ("even", "odd")
    observation_space, action_space, look = Posts.observation_space, Posts.action_space, Posts.look

    def pay(self, actions):
        return float(actions["even"] == actions["odd"])

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | {"odd": 1 - rewards["even"]}, *rest


class Doubles(Together):
    """North and south play east and west for four steps. Each 2 that is played scores against the others."""

    possible_agents = ("north", "east", "south", "west")
    observation_space, action_space, look = Posts.observation_space, Posts.action_space, Posts.look

    def pay(self, actions):
        return float(sum((actions[agent] == 2) * (-1) ** n for n, agent in enumerate(self.possible_agents)))

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, rewards | dict.fromkeys(("east", "west"), -rewards["north"]), *rest


class Race(Together):
    """Who first names the cue `laps` times in a row wins 1 from the other. Random play never does."""

    possible_agents, length = ("hare", "tortoise"), 24
    observation_space, action_space, look = Posts.observation_space, Posts.action_space, Posts.look

    def __init__(self, laps=12):
        self.laps = laps

    def reset(self, seed=None, options=None):
        self.streaks = dict.fromkeys(self.possible_agents, 0)
        return super().reset(seed)

    def pay(self, actions):
        self.streaks = {agent: (n + 1) * (actions[agent] == self.cue) for agent, n in self.streaks.items()}
        hare, tortoise = (n >= self.laps for n in self.streaks.values())
        self.time = self.length if hare or tortoise else self.time
        return float(hare) - float(tortoise)

    def step(self, actions):
        result = super().step(actions)
        over = dict.fromkeys(actions, self.time >= self.length)
        self.agents = [] if self.time >= self.length else self.agents
        return result[0], result[1] | {"tortoise": -result[1]["hare"]}, over, *result[3:]


def the_cue(observation):
    return observation


def own_post(observation, agent):
    return (observation + int(agent)) % 3


def crew_rule(observation, agent):
    if agent == "pilot":
        return observation - 2
    return (
        int(observation["light"][0]) - 3
        if agent == "gunner"
        else [observation.argmax() + 0.03 * observation[0]]
    )
