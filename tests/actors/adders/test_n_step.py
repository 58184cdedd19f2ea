import numpy as np
from dm_env import StepType, specs
from hypothesis import given
from hypothesis import strategies as st

from raybow.actors.adders.n_step import NStepAdder
from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.protocol import Moves
from raybow.common.batch_policy import BatchPolicy
from raybow.common.config import AgentConfig
from raybow.common.networks.network import Network
from toolbox import architecture, transitions, turns_of


def write(columns, stack=1, chunk_steps=4, **agent):
    """Each column is one environment's ticks: (frame, first, action, explored, reward, discount)."""
    writer, rows = NStepAdder(AgentConfig(**agent), stack, chunk_steps), []
    for tick in zip(*columns, strict=True):
        frame, first, action, explored, reward, discount = map(np.array, zip(*tick, strict=True))
        step_type = np.where(first, StepType.FIRST, StepType.MID)
        steps = Steps(step_type, np.float32(reward), np.float32(discount), {"x": frame})
        chunk = writer.add(Moves.plain(action)._replace(explored=explored), turns_of(steps))
        if chunk is not None:
            assert chunk.frame_count == len(columns) * (stack - 1 + chunk_steps + writer._agent.n_step)
            s_tm1, a, r, discount_t, s_t, *_ = transitions(chunk)
            rows += zip(s_tm1["x"].tolist(), a, r, discount_t, s_t["x"].tolist(), strict=True)
    return sorted(rows)


def naive(column, starts, stack, n_step, discount, cut_returns):
    def stacked(t):
        frames = [column[t][0]]
        while len(frames) < stack:
            t -= not column[t][1]
            frames.insert(0, column[t][0])
        return frames

    for start in range(starts):
        end, total, weight = start, 0.0, 1.0
        for _, first, _, explored, reward, own_discount in column[start + 1 : start + 1 + n_step]:
            if first or (cut_returns and explored and end > start):
                break
            end, total, weight = end + 1, total + weight * reward, weight * discount * own_discount
        if end > start:
            yield stacked(start), column[start + 1][2], total, weight, stacked(end)


TICK = st.tuples(
    st.sampled_from([False, False, True]),
    st.integers(0, 3),
    st.booleans(),
    st.integers(-5, 5),
    st.sampled_from([1, 0.5, 0]),
)


@given(
    st.lists(st.tuples(TICK, TICK), min_size=12, max_size=30),
    st.integers(1, 4),
    st.integers(1, 5),
    st.integers(1, 5),
    st.booleans(),
)
def test_it_agrees_with_a_naive_n_step_return(ticks, stack, n_step, chunk_steps, cut_returns):
    columns = [
        [(100 * e + t, t == 0 or tick[e][0], *tick[e][1:]) for t, tick in enumerate(ticks)] for e in range(2)
    ]
    starts = (len(ticks) - n_step) // chunk_steps * chunk_steps
    expected = [row for column in columns for row in naive(column, starts, stack, n_step, 0.5, cut_returns)]
    assert write(columns, stack, chunk_steps, n_step=n_step, discount=0.5, cut_returns=cut_returns) == sorted(
        expected
    )


def two_step_episodes(last_discount, reward=1):
    return [(t, t % 3 == 0, 0, False, reward, last_discount if t % 3 == 2 else 1) for t in range(9)]


def test_nothing_reaches_across_an_end_and_a_time_limit_bootstraps_from_the_real_last_frame():
    assert write([two_step_episodes(1)], stack=3, chunk_steps=6, n_step=3, discount=0.5) == [
        ([0, 0, 0], 0, 1.5, 0.25, [0, 1, 2]),
        ([0, 0, 1], 0, 1.0, 0.5, [0, 1, 2]),
        ([3, 3, 3], 0, 1.5, 0.25, [3, 4, 5]),
        ([3, 3, 4], 0, 1.0, 0.5, [3, 4, 5]),
    ]


def test_a_true_end_has_no_discount_and_rewards_are_clipped_one_by_one():
    rows = write([two_step_episodes(0, reward=7)], chunk_steps=3, n_step=3, discount=0.5, reward_clip=1.0)
    assert [(r, discount) for _, _, r, discount, _ in rows[:2]] == [(1.5, 0), (1, 0)]


def test_the_actor_sees_the_stacks_that_the_replay_holds():
    column, stacks, seen = two_step_episodes(1), None, []
    policy = BatchPolicy(Network(architecture({"x": specs.Array((), int)}, env__frame_stack=3)), 1)
    for frame, first, *_ in column:
        _, stacks = policy.step({"x": np.array([frame])}, np.array([first]), stacks)
        seen.append(stacks.stacks["x"][0].tolist())
    stored = [s_tm1 for s_tm1, *_ in write([column], stack=3, chunk_steps=6)]
    assert stored == [seen[t] for t in (0, 1, 3, 4)]


@given(st.lists(st.tuples(TICK, TICK), min_size=20, max_size=30), st.integers(1, 3), st.integers(1, 4))
def test_streams_that_restart_in_the_step_that_ends_give_the_same_transitions(ticks, stack, n_step):
    """Also with a checkpoint after each step. A final frame is minus the next episode's first."""
    rows, state, columns = [], {}, [[], []]
    for t, tick in enumerate(ticks):
        ended, action, explored, reward, discount = map(np.array, zip(*tick, strict=True))
        frame, ended = np.array([1, 101]) + t, ended & (t > 0)
        step_type = np.where(ended, StepType.LAST, StepType.MID if t else StepType.FIRST)
        final = {"x": -frame[ended]} if ended.any() else None
        adder = NStepAdder(AgentConfig(n_step=n_step, discount=0.5), stack, 1)
        adder.restore(state)
        steps = Steps(step_type, np.float32(reward), np.float32(discount), {"x": frame}, final)
        if (chunk := adder.add(Moves.plain(action)._replace(explored=explored), turns_of(steps))) is not None:
            s_tm1, *numbers, s_t = transitions(chunk)[:5]
            rows += zip(s_tm1["x"].tolist(), *numbers, s_t["x"].tolist(), strict=True)
        state = adder.state()
        for e, column in enumerate(columns):
            column += [(-frame[e], False, *tick[e][1:])] * int(ended[e])
            column.append((frame[e], t == 0 or ended[e], *tick[e][1:]))
    expected = [row for column in columns for row in naive(column, len(column) - 1, stack, n_step, 0.5, True)]
    assert sorted(rows) == sorted(row for row in expected if row[0][-1] % 100 <= len(ticks) - n_step)


def test_a_phase_shortens_only_the_first_chunk_and_loses_no_step():
    adder, chunks = NStepAdder(AgentConfig(n_step=2), 1, 4, phase=0.6), []
    for time in range(13):
        kind = np.array([StepType.MID if time else StepType.FIRST])
        steps = Steps(kind, np.float32([0]), np.float32([1]), {"x": np.array([time])})
        if (chunk := adder.add(Moves.plain(np.zeros(1)), turns_of(steps))) is not None:
            chunks.append(transitions(chunk).s_tm1["x"].ravel().tolist())
    assert chunks == [[0, 1], [2, 3, 4, 5], [6, 7, 8, 9]]


def test_the_steps_that_are_left_are_counted_from_each_episodes_start_and_across_checkpoints():
    agent, state, left = AgentConfig(n_step=2, discount=0.5, episode_steps=3), {}, []
    for time in range(10):
        kind = [StepType.FIRST, StepType.MID, StepType.MID, StepType.LAST][time % 4]
        steps = Steps(np.array([kind]), np.float32([1]), np.float32([time % 4 < 3]), {"x": np.array([time])})
        adder = NStepAdder(agent, 1, 1)
        adder.restore(state)
        if (chunk := adder.add(Moves.plain(np.zeros(1)), turns_of(steps))) is not None:
            left += chunk.items["steps_left"].tolist()
        state = adder.state()
    assert left == [[1.75, 1], [1.5, 0], [1, 0]] * 2
