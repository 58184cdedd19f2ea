"""Tells whether a resumed run's simulator is still the one that its checkpoint was made with."""

from collections.abc import Mapping
from typing import Any

from raybow.actors.sources.envs.fingerprint import Fingerprint
from raybow.common.errors import UsageError
from raybow.settings.environment import surveyed
from raybow.settings.plan import Plan


def simulator_change(stored: Mapping[str, Any], plan: Plan, *, inline: bool) -> str | None:
    """What has changed, in words. Checkpoints of formats 1 and 2 have no fingerprint, only their config."""
    env, before, now = stored["config"]["env"], Fingerprint(*stored.get("fingerprint", ())), plan.fingerprint
    if (before.log is None) != (now.log is None):
        raise UsageError("A run cannot gain or lose its log on resume. Start a new one, with warm_start.")
    if before.log != now.log:
        return "The log has changed"
    if plan.config.offline:
        return None
    if env["kwargs"] != plan.config.model_dump(mode="json")["env"]["kwargs"]:
        return "env.kwargs has changed"
    # A file may have moved, a server too, and a Python object has no name to go by.
    ids = env["id"], plan.config.env.id
    named = not any(each.startswith(("<", "rpc://")) for each in ids)
    if named and len({each.rpartition(":")[2] for each in ids}) > 1:
        return "The environment is another one"
    if edited := now.edited_files(before):
        return f"The simulator's code has changed ({', '.join(edited)})"
    if now.plays_like(before):
        return None
    # That proves nothing if the simulator does not repeat itself.
    _, again = surveyed(plan.maker, plan.config, plan.spec, in_pairs=False, apart=not inline)
    changed = now.plays_like(again.fingerprint) and not before.plays_like(again.fingerprint)
    return "The simulator's behaviour has changed" if changed else None
