import numpy as np
from dm_env import StepType
from hypothesis import given
from hypothesis import strategies as st

from raybow.actors.adders.sequence import SequenceAdder
from raybow.actors.sources.envs.protocol import Steps
from raybow.actors.sources.protocol import Moves
from raybow.common.sequences import Sequences, sequence_spec
from toolbox import config, turns_of

LENGTH, BURN_IN, PERIOD = 6, 1, 2


def episodes(stream, lengths, same_step):
    """Ticks of (step type, frame, final frame). A frame's digits are its stream, episode and time."""
    for number, length in enumerate([*lengths, 99]):
        base = 1_000_000 * stream + 1_000 * number
        if not (same_step and number):
            yield StepType.FIRST, base, None
        yield from ((StepType.MID, base + time, None) for time in range(1, length))
        yield (
            (StepType.LAST, base + 1_000, base + length)
            if same_step
            else (StepType.LAST, base + length, None)
        )


def cut(lengths, same_step, stack, n_step):
    """An action is the time at which it was taken, its reward is 1 more, and a state is its frame."""
    settings = config(
        network__memory=1,
        agent__sequence_steps=LENGTH,
        agent__burn_in_steps=BURN_IN,
        agent__sequence_period_steps=PERIOD,
        agent__n_step=n_step,
        agent__discount=0.5,
        env__frame_stack=stack,
        actors__chunk_steps=4,
    )
    state, frames = {}, np.zeros(len(lengths), int)
    for tick in zip(
        *(episodes(stream, each, same_step) for stream, each in enumerate(lengths)), strict=False
    ):
        adder = SequenceAdder(settings)
        adder.restore(state)
        actions, (types, frames) = frames % 1_000, np.array([each[:2] for each in tick]).T
        finals = np.array([final for *_, final in tick if final is not None])
        ones = np.ones(len(tick), np.float32)
        steps = Steps(
            types, np.float32(actions + 1), ones, {"x": frames}, {"x": finals} if finals.size else None
        )
        if chunk := adder.add(
            Moves.plain(actions)._replace(memory=np.float32(frames[:, None])), turns_of(steps)
        ):
            assert len(np.unique(chunk.frames["x"])) == chunk.frame_count
            yield Sequences.of(chunk.spelt_out(sequence_spec(settings)))
        state = adder.state()


@given(
    st.lists(st.lists(st.integers(1, 12), max_size=8), min_size=1, max_size=3),
    st.booleans(),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_every_step_is_learnt_from_with_its_own_history(lengths, same_step, stack, n_step):
    learnt = set()
    for x in cut(lengths, same_step, stack, n_step):
        frames = x.s["x"][..., -1]
        (stream, episode), time = np.divmod(frames // 1_000, 1_000), frames % 1_000
        length = np.vectorize(lambda s, e: [*lengths[s], 99][e])(stream, episode)
        np.testing.assert_array_equal(x.first, time == 0)
        np.testing.assert_array_equal(x.s["x"][..., 0], frames - np.minimum(time, stack - 1))
        np.testing.assert_array_equal(x.previous_action[time > 0], time[time > 0] - 1)
        np.testing.assert_array_equal(x.state[time[:, 0] > 0, 0], frames[time[:, 0] > 0, 0])
        assert ((np.diff(frames) == 1) | (x.first[:, 1:] == 1)).all()

        counted = (time < length)[:, :LENGTH]
        counted[time[:, 0] > 0, :BURN_IN] = False
        np.testing.assert_array_equal(x.learnt, counted)
        np.testing.assert_array_equal(x.r_t[time[:, 1:] > 0], time[:, 1:][time[:, 1:] > 0])
        np.testing.assert_array_equal(x.discount_t, 0.5)
        # A short episode is never entered in its middle.
        assert (length[time[:, 0] > 0, 0] > LENGTH - PERIOD).all()
        learnt.update(frames[:, :LENGTH][counted].tolist())
    for stream, each in enumerate(lengths):
        played = [1_000_000 * stream + 1_000 * e + t for e, n in enumerate([*each, 99]) for t in range(n)]
        assert set(played[:70]) <= learnt
