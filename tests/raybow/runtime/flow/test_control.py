"""Flow control by itself: events in, orders out."""

import pytest

from raybow.actors.protocol import ActReport, EvalReport, Evaluation, Played, Verdict
from raybow.learner.protocol import LearnReport
from raybow.runtime.flow.actors import ActorPool
from raybow.runtime.flow.control import Act, FlowControl, Learn
from raybow.runtime.flow.evaluations import Evaluations
from toolbox import config

SETTINGS = {
    "actors__envs_per_actor": 10,
    "actors__chunk_steps": 1,
    "agent__batch_size": 10,
    "learner__block_updates": 1,
    "replay__samples_per_insert": 1.0,
    "replay__min_size": 20,
}


def started(chunks=(0, 0), orders_each=1, repeatable=False, **settings):
    flow = FlowControl(config(**SETTINGS | settings), ActorPool(orders_each, repeatable=repeatable))
    flow.learner_ready(0, "first")
    flow.shard_ready(0, 0)
    for number, done in enumerate(chunks):
        flow.actor_added()
        flow.actor_ready(number, done)
    return flow


def orders(flow):
    return list(iter(lambda: flow.next_order(train=True), None))


def answer(flow, *acts, chunk_seconds=1.0):
    for act in acts:
        steps, chunks = act.order.most_steps, flow.actors.states[act.actor].chunks + 1
        flow.acted(act, ActReport(steps, chunks, {0: steps}, [], [], None, chunk_seconds * steps / 10, 0))


def test_nothing_is_ordered_before_every_shard_is_up():
    flow = started(replay__shards=2)
    assert (flow.running, orders(flow)) == (False, [])
    flow.shard_ready(1, 0)
    assert [act.actor for act in orders(flow)] == [0, 1]


def test_the_steps_are_shared_out_exactly_and_a_lost_actors_go_to_another():
    flow = started(orders_each=2, steps=25)
    acts = orders(flow)
    assert [(act.actor, act.order.most_steps) for act in acts] == [(0, 10), (1, 10), (0, 5)]
    flow.actor_lost(0)
    answer(flow, acts[1])
    assert [(act.actor, act.order.most_steps) for act in orders(flow)] == [(1, 10), (1, 5)]


def test_the_learner_gets_two_orders_at_most_and_only_those_that_are_earned():
    flow = started(chunks=[0] * 5)
    acts = orders(flow)
    answer(flow, *acts[:3])
    assert [order for order in orders(flow) if isinstance(order, Learn)] == [Learn(30)]
    answer(flow, *acts[3:])
    assert [order for order in orders(flow) if isinstance(order, Learn)] == [Learn(50)]


def test_an_actor_is_sent_each_version_of_the_weights_once():
    flow, sent = started(chunks=[0]), []
    for _ in range(5):
        for order in orders(flow):
            if isinstance(order, Act):
                sent.append(order.order.weights)
                answer(flow, order)
            else:
                flow.learned(LearnReport(1, 1, 0, {}, "second", None))
    assert sent == ["first", None, None, None, "second"]


def test_the_turn_goes_by_waiting_or_in_a_repeatable_run_by_chunks():
    for repeatable, turns in ((False, [0, 1, 2, 0]), (True, [2, 1, 2, 0])):
        flow, taken = started(chunks=(2, 1, 0), repeatable=repeatable, replay__min_size=100), []
        for _ in turns:
            taken.append(act := flow.next_order(train=True))
            answer(flow, act)
        assert [act.actor for act in taken] == turns


def test_chunks_that_went_to_a_dead_shard_do_not_fill_its_replacement():
    flow = started(chunks=[0] * 3)
    acts = orders(flow)
    flow.shard_lost(0)
    answer(flow, acts[0])
    assert orders(flow) == []
    flow.shard_ready(0, 0)
    answer(flow, *acts[1:])
    assert flow.limiter.missing == 20
    answer(flow, *orders(flow)[:2])
    assert flow.limiter.missing == 0


@pytest.mark.parametrize(
    ("actors", "ratio", "lease"),
    [
        (2, 1e-4, 1),  # Few actors cost the driver little.
        (400, 1e-4, 8),  # 2 s of an order
        (400, 1.0, 1),  # The learner has work.
    ],
)
def test_leases_grow_with_the_actors_while_the_learner_waits_for_them(actors, ratio, lease):
    flow = started([0] * actors, steps=10**9, replay__samples_per_insert=ratio, replay__capacity=10**7)
    for _ in range(4):
        answer(flow, *(order for order in orders(flow) if isinstance(order, Act)), chunk_seconds=0.25)
    assert max(actor.lease for actor in flow.actors.states.values()) == lease
    assert flow.actors.leases == sum(actor.lease for actor in flow.actors.states.values())


def test_all_leases_together_fit_the_share_of_the_replay_that_the_actors_may_be_ahead_by():
    pool = ActorPool(2, repeatable=False)
    for number in range(100):
        pool.add(number, 0)
    for actor in [*pool.states.values()] * 5:
        pool.renew_lease(actor, chunk_seconds=0.001, most_in_all=600)
    assert pool.leases == 300


def scored(score):
    return EvalReport(
        Evaluation(None, Verdict(Played([score], 0, None), score, score >= 5)), [], processor_seconds=2
    )


def test_only_the_newest_weights_wait_and_a_lost_evaluator_starts_again():
    evaluations = Evaluations()
    evaluations.evaluator_ready()
    evaluations.hand_over("a", 1)
    assert evaluations.next_order().weights == "a"
    evaluations.hand_over("b", 2)
    evaluations.hand_over("c", 3, last=True)
    assert evaluations.next_order() is None
    evaluations.answered(EvalReport(None, []))
    assert evaluations.next_order() == ("a", 1, "periodic", True)
    evaluations.answered(scored(4))
    assert evaluations.next_order() == ("c", 3, "last evaluation", False)
    evaluations.evaluator_lost()
    evaluations.evaluator_ready()
    assert evaluations.next_order() == ("c", 3, "last evaluation", False)
    assert not (evaluations.target_reached or evaluations.last_is_done)
    evaluations.answered(scored(5))
    assert evaluations.target_reached and evaluations.last_is_done and evaluations.at_rest


@pytest.mark.parametrize(("steps", "next_due"), [(2_000, 2_300), (100_000, 103_000), (10**6, 1_010_000)])
def test_evaluations_with_time_to_spare_keep_a_gap(steps, next_due):
    evaluations, given = Evaluations(time_share=0.2), []
    evaluations.evaluator_ready()
    evaluations.others_worked(1_000)
    for now in (steps, next_due - 1, next_due):
        evaluations.hand_over("weights", now)
        if order := evaluations.next_order():
            evaluations.answered(scored(0))
            given.append(order.env_steps)
    assert given == [steps, next_due]


def test_under_a_share_of_the_time_evaluations_wait_for_the_others_work_but_the_last_does_not():
    evaluations, played = Evaluations(time_share=0.2), 0
    evaluations.evaluator_ready()
    for second in range(1, 81):
        evaluations.others_worked(1)
        evaluations.hand_over("weights", 10_000 * second)
        if evaluations.next_order():
            evaluations.answered(scored(second / 100))
            played += 1
    assert played == 11  # 2 s each, against 80 s and the start's
    assert evaluations.next_order() is None
    evaluations.hand_over("last", 80, last=True)
    assert evaluations.next_order().kind == "last evaluation"


def test_a_stored_best_comes_first_and_sets_the_bar_anew_and_a_hurry_gives_up_what_is_under_way():
    evaluations = Evaluations()
    evaluations.bar = 9
    evaluations.hand_over("a", 2)
    evaluations.judge_again("best", 1)
    for _ in range(2):
        evaluations.evaluator_lost()
        evaluations.evaluator_ready()
        assert evaluations.next_order() == ("best", 1, "stored best", False)
    evaluations.answered(scored(-3))
    assert (evaluations.bar, evaluations.next_order().weights) == (-3, "a")
    evaluations.hurry(5)
    evaluations.hand_over("b", 3, last=True)
    evaluations.answered(EvalReport(None, []))
    assert (evaluations.next_order().weights, evaluations.seconds) == ("b", 5)
    evaluations.answered(EvalReport(None, [], episodes=16))
    assert evaluations.progress == "the last evaluation: 16 episodes so far"
    evaluations.next_order()
    evaluations.answered(EvalReport(None, [], out_of_time=True))
    assert evaluations.last_is_done and evaluations.at_rest
