import contextlib
import http.client
import itertools
import json
import random
import re
import shutil
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import loop_envs
import raybow
from raybow.actors.calls import lines
from raybow.actors.calls.server import Address, Server
from raybow.actors.policies.rules import Rule
from raybow.common.networks.network import Network
from raybow.common.tensorflow.startup import import_tensorflow
from raybow.results.loading import build_network
from raybow.results.serving import PolicyDesk
from raybow.runtime.callers import called_actor
from raybow.settings.resolve import resolve
from raybow.store.policies import read_policy
from raybow.store.run_directory import RunDirectory
from toolbox import ROOT, SMALL, Command, flags, untrained_run, wait_for

FILE = loop_envs.__file__
JSON = {"Content-Type": "application/json"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def call(port, body, headers=JSON, path="/act"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=100)) as connection:
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request("POST" if path == "/act" else "GET", path, text, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())


@pytest.fixture(scope="module")
def remembering(tmp_path_factory):
    return untrained_run(tmp_path_factory.mktemp("run"), "CartPole-v1", {"network.memory": 8})


@pytest.fixture(scope="module")
def desk(remembering):
    import_tensorflow()
    network = build_network(read_policy(RunDirectory(remembering), "best"), None)
    network.variables["input/observation/range"].assign([[-2.0] * 4, [2.0] * 4])
    return PolicyDesk(network, Rule(f"{FILE}:always_one"), most_episodes=40)


@pytest.fixture
def port(desk, monkeypatch):
    monkeypatch.setattr(desk, "_lines", lines.Lines(40))
    with contextlib.closing(Server(desk, Address("127.0.0.1", 0))) as server:
        yield server.address.port


def test_concurrent_episodes_get_the_actions_of_load_policy_and_a_repeat_gets_the_same(port, remembering):
    observations = np.random.default_rng(0).normal(size=(20, 12, 4)).clip(-3, 3)

    def play(episode):
        requests = [
            {"episode": episode, "step": n, "observation": x}
            for n, x in enumerate(observations[episode].tolist())
        ]
        answers = [[call(port, request)[1] for _ in range(2)] for request in requests]
        assert all(first == again for first, again in answers)
        return [first["action"] for first, _ in answers]

    served, policy, own = (
        list(ThreadPoolExecutor(20).map(play, range(20))),
        raybow.load_policy(remembering),
        [],
    )
    for episode in observations:
        policy.reset()
        own.append([policy.act(x) for x in episode])
    assert served == own and 0 < np.mean(own) < 1


def test_the_rule_answers_for_what_training_never_saw_and_the_answer_says_so(port):
    answers = [
        call(port, {"episode": n, "observation": [0, 0, x, 0]})[1] for n, x in enumerate([5, 7, None, np.inf])
    ]
    assert [answer.get("fallback", False) for answer in answers] == [False, True, True, True]
    assert "holds 7, where training saw -2 to 2" in answers[1]["reason"] and "NaN" in answers[2]["reason"]
    assert call(port, {"episode": "a", "observation": [0, 0, 7, 0], "mask": [1, 0]})[0] == 400


def test_bad_requests_are_refused_with_their_cause(port, monkeypatch):
    good = {"episode": "a", "observation": [0, 0, 0, 0]}
    assert call(port, good)[0] == 200
    for body, headers, status, message in [
        (good, JSON, 409, "sent twice"),
        (good | {"observation": [0, 0]}, JSON, 400, r"shape \(2,\)"),
        (good | {"agent": "north"}, JSON, 400, "no seat 'north'"),
        (good | {"episode": "b", "step": 9}, JSON, 409, "unknown"),
        (good | {"rewrad": 1}, JSON, 422, "rewrad"),
        ({"observation": [0, 0, 0, 0]}, JSON, 400, "episode"),
        ("[" * 10_000, JSON, 422, "recursion"),
        ("", JSON | {"Content-Length": "5000000"}, 413, "4,194,304"),
        (good, {"Content-Type": "text/plain"}, 415, "application/json"),
        (good, JSON | {"Origin": "http://localhost"}, 403, "web page"),
        (good, JSON | {"Host": "pages.example"}, 403, "localhost"),
    ]:
        got, answer = call(port, body, headers)
        assert got == status and re.search(message, answer["error"]), (body, answer)
    assert [call(port, good | {"episode": n})[0] for n in range(40)] == [200] * 39 + [429]
    assert call(port, {"episode": 0, "terminated": True}) == (200, {"action": None})
    assert [call(port, good | {"episode": n})[0] for n in (40, 41)] == [200, 429]
    (
        monkeypatch.setattr(lines, "_MOST_PATIENCE_SECONDS", 0),
        monkeypatch.setattr(lines, "_LEAST_PATIENCE_SECONDS", 0),
    )
    assert call(port, good | {"episode": 41})[0] == 200


def test_another_address_needs_a_token_which_callers_must_send(desk, monkeypatch):
    monkeypatch.delenv("RAYBOW_TOKEN", raising=False)
    with pytest.raises(raybow.UsageError, match="RAYBOW_TOKEN"):
        raybow.listen(loop_envs.ONE, loop_envs.TWO, host="0.0.0.0")
    with contextlib.closing(Server(desk, Address("127.0.0.1", 0, "open-sesame"))) as server:
        end, port = {"episode": 0, "terminated": True}, server.address.port
        sent = [JSON, *(JSON | {"Authorization": f"Bearer {token}"} for token in ("öpen", "open-sesame"))]
        assert [call(port, end, headers)[0] for headers in sent] == [401, 401, 200]
        assert call(port, None, path="/health")[1]["status"] == "ok"


def test_generated_requests_get_an_answer_that_the_description_lists(port):
    act = call(port, None, path="/openapi.json")[1]["paths"]["/act"]["post"]
    schema = act["requestBody"]["content"]["application/json"]["schema"]
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
    keys = st.sampled_from(["edge_links", "nodes", "action", ""])
    anything = st.recursive(
        scalars, lambda x: st.lists(x, max_size=4) | st.dictionaries(keys, x), max_leaves=8
    )
    fitting = {
        "observation": st.lists(st.floats() | st.integers(), min_size=4, max_size=4),
        "episode": st.integers(0, 99),
    }
    requests = (
        st.fixed_dictionaries(fitting),
        st.dictionaries(st.sampled_from(list(schema["properties"])), anything, max_size=2),
    )
    seen = set()

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(*requests)
    def ask(usual, unusual):
        status, answer = call(port, usual | unusual)
        jsonschema.validate(answer, act["responses"][str(status)]["content"]["application/json"]["schema"])
        seen.add(status)

    ask()
    assert {200, 400, 422} <= seen and call(port, None, path="/health")[1]["episodes"] <= 40
    assert not jsonschema.Draft202012Validator(schema).is_valid({"observation": [0, 0]})


@pytest.mark.parametrize("agents", [None, ["north", "south"]])
def test_the_replay_gets_each_step_once_and_a_caller_that_vanishes_ends_no_episode(agents, monkeypatch):
    import_tensorflow()
    port, settings = free_port(), {"agent.n_step": 1, "agent.discount": 0.5, "actors.chunk_steps": 1}
    plan = resolve(
        None,
        f"{FILE}:callers",
        {"env.kwargs": {"port": port, "agents": agents}, "actors.envs_per_actor": 1} | settings,
    )
    with contextlib.closing(called_actor(plan, *[Network(plan.architecture)] * 2, 0)) as actor:

        def send(episode, step, **more):
            body = {
                "episode": episode,
                "step": step,
                "observation": [0.5],
                "reward": step + 10 * episode,
            } | more
            return call(port, body | ({"agent": agents[episode % 2]} if agents else {}))[0]

        for step, episode in itertools.product(range(3), (1, 2, 3, 4)):
            assert [send(episode, step, elapsed=2), send(episode, step, elapsed=2)] == [200, 200]
        assert send(1, 3, reward=None) == 422
        assert [send(1, 1), send(1, 3, observation=[1, 2]), send(1, 3, mask=[0, 0])] == [409, 400, 400]
        assert [send(1, 3, terminated=True), send(1, 3, terminated=True), send(2, 3, truncated=True)] == [
            200
        ] * 3
        assert send(3, 3, truncated=True, observation=None) == 200
        for step, episode in itertools.product(range(2), (5, 6, 7)):  # They take over the streams that ended.
            send(episode, step, terminated=step == 1)
        items = [(x.items["r_t"].item(), x.items["discount_t"].item()) for x in actor._board.chunks if x.size]
        usual = {(10 * episode + step, 0.25) for episode in (1, 2, 3, 4) for step in (1, 2)}
        assert len(items) == len(set(items)) and set(items) - {(51, 0), (61, 0), (71, 0)} | {
            (42, 0.25)
        } == usual | {(13, 0), (23, 0.5)}
        assert list(actor._board.returns)[:3] == [46, 86, 126]
        assert [send(4, 0, observation=[0.1]), send(4, 1, terminated=True)] == [
            200,
            200,
        ]  # a restart
        assert actor._board.returns[-1] == 81


def caller(port, stop, lifetime):
    """Pays 1 for the action that the observation names. Now and then it vanishes, and comes anew."""
    rng = random.Random(lifetime)
    for episode in itertools.count():
        reward = 0.0
        for step in range(3 if episode % lifetime == 0 else 6):
            cue = rng.randrange(2)
            body = {"episode": f"{lifetime}/{episode}", "step": step, "observation": [cue], "reward": reward}
            while not stop.is_set():
                with contextlib.suppress(OSError, http.client.HTTPException):
                    reward = float(call(port, body | {"terminated": step == 5})[1].get("action") == cue)
                    break
                stop.wait(0.2)
            if stop.wait(0.002):
                return


@pytest.mark.recovery
def test_callers_train_a_policy_that_beats_a_rule_and_that_is_then_served_to_them(tmp_path):
    port, stop, run = free_port(), threading.Event(), tmp_path / "run"
    settings = SMALL | {"env.kwargs.port": port, "eval.baseline": f"{FILE}:always_one", "eval.episodes": 16}
    threads = [threading.Thread(target=caller, args=(port, stop, lifetime)) for lifetime in (97, 98, 99)]
    try:
        [thread.start() for thread in threads]
        with Command(
            run, "train", "--env", f"{FILE}:callers", "--steps", 4_000, "--out", run, *flags(settings)
        ) as train:
            assert train.end() == 0 and "beats the baseline" in train.output
        assert raybow.evaluate(run, episodes=20).returns == [5] * 20
    finally:
        stop.set()
    with Command(run, "serve", run, "--port", port) as serve:
        wait_for(lambda: "Serving" in serve.output)
        assert [call(port, {"observation": [cue]})[1]["action"] for cue in (0, 1)] == [0, 1]


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_javascript_client_plays_a_served_run_which_follows_its_best(tmp_path):
    settings = {"agent.head": "scalar", "agent.dueling": False}
    run = untrained_run(tmp_path / "run", "CartPole-v1", settings, favourite=0)
    with Command(run, "serve", run, "--port", 0, "--follow") as serve:
        url = wait_for(lambda: re.search(r"http://\S+:(\d+)\n", serve.output))
        lengths = subprocess.check_output(["node", ROOT / "examples/cart_pole.mjs", url[0].strip(), "3"])
        assert [7 < int(length) < 13 for length in lengths.split()] == [True] * 3
        untrained_run(run, "CartPole-v1", settings, favourite=1)
        wait_for(lambda: call(int(url[1]), {"observation": [0] * 4})[1]["action"] == 1)
