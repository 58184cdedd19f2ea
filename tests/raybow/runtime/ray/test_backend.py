"""Ray's side of a worker, on real Ray processes with a GPU that is only declared."""

import pytest

from raybow.actors.protocol import ActorRole
from raybow.common.messages import WorkerLost
from raybow.runtime.ray.session import ray_session
from raybow.runtime.roles import Host, WorkerId
from raybow.settings.resolve import resolve
from toolbox import SMALL, toy, wait_for


def test_an_actor_gets_its_share_of_the_gpu_and_its_errors_and_death_come_back(tmp_path):
    settings = {"env.kwargs.folder": str(tmp_path), "actors.count": 3, "actors.resources": {"GPU": 0.4}}
    plan = resolve(None, toy("Spy"), SMALL | settings)
    with ray_session(None, tmp_path / "logs", gpus=1, object_store_bytes=2**27, workers=3):
        import ray

        from raybow.runtime.ray.backend import RayBackend

        backend, ids = RayBackend(plan, print, cluster=False), [WorkerId("actor", n, 0) for n in range(3)]
        first, second, third = map(backend.spawn, ids)
        assert third is None
        assert "it needs 0.4 GPU on one node" in backend.shortage("actor")[0]
        facts = first.call(Host.start).result()
        assert facts["gpus"] == 1
        assert {note.read_text() for note in tmp_path.glob(f"made-{facts['pid']}-*")} == {"0"}
        wait_for(lambda: ray.available_resources().get("GPU") == pytest.approx(0.2))
        assert backend.workers_per_core(ids[0]) == 2 / ray.cluster_resources()["CPU"]

        with pytest.raises(RuntimeError, match=r"(?s)Traceback.*AttributeError"):
            first.call(ActorRole.restore, None).result()
        assert first.call(ActorRole.chunks).result() == 0
        backend.kill(ids[1])
        wait_for(lambda: isinstance(second.call(Host.ping).exception(), WorkerLost))
        assert backend.spawn(ids[2]).call(Host.start).result()["gpus"] == 1
