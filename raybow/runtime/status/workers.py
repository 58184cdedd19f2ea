"""The workers' part of the status: who is there, and who waits for whom."""

from typing import Any

from raybow.runtime.backend import Backend
from raybow.runtime.flow.control import FlowControl
from raybow.runtime.supervision.worker import Worker

_NOTABLE_SILENCE_SECONDS = 2


def workers_status(workers: list[Worker[Any]], flow: FlowControl, backend: Backend) -> dict[str, Any]:
    shards = [worker.facts for worker in workers if worker.id.role == "replay" and worker.ready]
    return {
        "replay_size": sum(shard["size"] for shard in shards),
        "replay_bytes": sum(shard["bytes"] for shard in shards),
        "waiting": _waiting(workers, flow, backend),
        "workers": [
            {"role": w.id.role, "index": w.id.number, "node": None, **w.facts, "ready": w.ready}
            for w in workers
            if "pid" in w.facts
        ],
    }


def _waiting(workers: list[Worker[Any]], flow: FlowControl, backend: Backend) -> str:
    starting = [w for w in workers if w.placed and not w.ready and (flow.running or w.id.role != "evaluator")]
    notes = [f"waiting for {_listed(starting)} to start"] if starting else []
    if unplaced := [w for w in workers if not w.placed]:
        lack, _ = backend.shortage(unplaced[0].id.role)
        notes.append(f"waiting for a node with room for {_listed(unplaced)} ({lack})")
    if silent := [w for w in workers if w.ready and w.silent_seconds > _NOTABLE_SILENCE_SECONDS]:
        silent.sort(key=lambda worker: worker.heard_at)
        notes += [f"{w} has been silent for {w.silent_seconds:.0f} s" for w in silent[:3]]
        notes += [f"{len(silent) - 3} more for less"] * (len(silent) > 3)
    if flow.evaluations.last_is_under_way:
        notes.append(f"waiting for {flow.evaluations.progress}")
    elif flow.awaits_evaluation:
        notes.append("the learner waits for the evaluator")
    elif flow.running and flow.limiter.missing:
        notes.append(f"the learner waits for {flow.limiter.missing:,} more transitions")
    elif flow.running and flow.limiter.may_sample(0):
        notes.append("actors wait for the learner")
    elif flow.running:
        notes.append("the learner waits for the actors")
    return "; ".join(notes)


def _listed(workers: list[Worker[Any]]) -> str:
    names = list(map(str, workers))
    return ", ".join(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])
