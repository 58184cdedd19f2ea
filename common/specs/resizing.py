"""The spec of a policy with sets, for an environment that allows another number of rows."""

from collections.abc import Mapping

from raybow.common.specs.env_spec import EnvSpec


def resized(spec: EnvSpec, rows: Mapping[str, int], values: int | None) -> EnvSpec:
    """`rows` are those of each padded table, by its name, and `values` those of the part that points."""
    lengths = {name: rows[each.name] for each in spec.sets if each.name in rows for name in each.entries}
    entries = {
        name: (entry := spec.entry(name)).model_copy(update={"shape": (length, *entry.shape[1:])})
        for name, length in lengths.items()
    }
    spec = spec.with_inputs(entries)
    return spec if values is None else spec.with_actions(spec.actions.with_values(values))


def sized_like(stored: EnvSpec, declared: EnvSpec) -> EnvSpec:
    """Where the two differ in more than their sizes, the result differs from `declared` too."""
    shapes, part = {entry.name: entry.shape for entry in declared.inputs}, stored.actions.pointer
    padded = [each for each in stored.sets if each.padding is not None and shapes.get(each.entries[0])]
    rows = {each.name: shapes[each.entries[0]][0] for each in padded}
    if part is None or stored.pointer is None or len(declared.actions.sizes) != len(stored.actions.sizes):
        return resized(stored, rows, None)
    at = stored.pointer.at
    return resized(
        stored, rows, rows[at] + stored.pointer.plain if at in rows else declared.actions.sizes[part]
    )
