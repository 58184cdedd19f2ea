"""The command line. TensorFlow and Ray are imported only by the commands that need them."""

import atexit
import contextlib
import ctypes
import dataclasses
import gc
import io
import json
import os
import signal
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import raybow
from raybow import api
from raybow import seeds as many
from raybow.actors.sources.envs.check import check as check_env
from raybow.actors.sources.envs.env_maker import EnvMaker
from raybow.actors.sources.envs.survey import survey
from raybow.common.errors import RaybowError, UsageError
from raybow.common.redaction import masked, redacted
from raybow.common.tensorflow.startup import import_tensorflow
from raybow.common.utils.output import redirected
from raybow.progress import duration, number
from raybow.results.figures import estimate_in_words
from raybow.settings import yaml_text
from raybow.settings.keys import FIELDS, flatten, to_config
from raybow.settings.presets import PRESETS
from raybow.settings.resolve import maker_of, resolve
from raybow.store.locations import for_reading, is_uri
from raybow.store.seeds import members
from raybow.summaries import check_text, score_json, score_text, seeds_text, status_text

app = typer.Typer(
    help="Distributed Rainbow on Ray, for your own simulator.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_ENV_HELP = FIELDS["env.id"].description.replace("`", "")  # type: ignore[union-attr]

Directory = Annotated[str, typer.Argument(metavar="DIR", help="The run directory, or its storage URI.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]
Checkpoint = Annotated[Literal["best", "latest"], typer.Option(help="Which policy.")]
Torso = Annotated[
    str | None, typer.Option(metavar="FILE.py:NAME", help="Needed for a torso with layers of its own.")
]
EnvArgument = Annotated[str, typer.Argument(metavar="ENV", help=_ENV_HELP)]
EnvOption = Annotated[str | None, typer.Option("--env", metavar="ENV", help=_ENV_HELP)]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="A log: CSV, Parquet or a Minari data set.")]
Steps = Annotated[
    str | None, typer.Option(metavar="N", help="Environment steps of all actors, over the whole run.")
]
Actors = Annotated[str | None, typer.Option(metavar="N", help="Actor processes, or auto to fill the cores.")]
Shards = Annotated[int | None, typer.Option(metavar="N", help="Replay processes.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Join this Ray cluster.")]
Inline = Annotated[bool, typer.Option("--inline", help="Run in one process, repeatably and without Ray.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a config key.")
]


@app.command()
def train(
    config: Annotated[
        str | None, typer.Argument(metavar="[PRESET | FILE.yaml]", help=f"Presets: {', '.join(PRESETS)}.")
    ] = None,
    env: EnvOption = None,
    data: Data = None,
    steps: Steps = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Every random stream derives from it.")
    ] = None,
    seeds: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Train each of these seeds, in OUT/seed-N.")
    ] = None,
    actors: Actors = None,
    shards: Shards = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="The run directory, or a storage URI. Default: under runs/."),
    ] = None,
    address: Address = None,
    inline: Inline = False,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the resolved config, and start nothing.")
    ] = False,
) -> None:
    """Train a new agent."""
    overrides = api.with_flags(
        _overrides(assignments), _number(steps, "--steps"), seed, _number(actors, "--actors"), shards, data
    )
    numbers = None if seeds is None else many.parse_seeds(seeds, overrides)
    if dry_run:
        with _prints_to_stderr():
            plan = api.plan_run(config, env, overrides, address=address, inline=inline)
            print(*plan.notes, sep="\n", end="\n" * bool(plan.notes))
        print(yaml_text.dump(masked(plan.config.to_dict())), end="")
    elif numbers:
        raise typer.Exit(many.train(numbers, config, env, overrides, out, many.Where(address, inline)))
    else:
        _conclude(api.train(config, env=env, out=out, address=address, inline=inline, overrides=overrides))


@app.command()
def resume(
    directory: Directory,
    env: EnvOption = None,
    steps: Steps = None,
    actors: Actors = None,
    shards: Shards = None,
    address: Address = None,
    inline: Inline = False,
    assignments: Assignments = None,
) -> None:
    """Carry a run on from its newest whole checkpoint."""
    overrides = api.with_flags(
        _overrides(assignments), _number(steps, "--steps"), None, _number(actors, "--actors"), shards
    )
    if members(directory):
        raise typer.Exit(many.resume(directory, env, overrides, many.Where(address, inline)))
    _conclude(api.resume(directory, env=env, address=address, inline=inline, overrides=overrides))


@app.command()
def status(directory: Directory, as_json: AsJson = False) -> None:
    """Show how a run is going, and what holds it back."""
    if each := many.statuses_in(directory):
        return print(json.dumps({"seeds": each}, indent=1) if as_json else seeds_text(each))
    with for_reading(directory) as run:
        found = run.read_status()
    print(json.dumps(found, indent=1) if as_json else status_text(found))


@app.command("eval")
def evaluate(
    directory: Directory,
    episodes: Annotated[int, typer.Option(metavar="N", help="Exactly this many are played.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", help="The episodes derive from it.")] = 0,
    env: Annotated[
        str | None, typer.Option("--env", metavar="ENV", help="Another environment with the same specs.")
    ] = None,
    data: Data = None,
    checkpoint: Checkpoint = "best",
    video: Annotated[
        str | None, typer.Option(metavar="FILE", help="Film the first episode, as .mp4 or .gif.")
    ] = None,
    opponent: Annotated[
        str | None, typer.Option(metavar="WHO", help="In a game: random, self, a run directory or a rule.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="WHO", help="Score a rule, a run directory or random on the same seeds."),
    ] = None,
    torso: Torso = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Score a run's policy on fresh episodes, or estimate it from a log."""
    with for_reading(directory) as run:
        from_a_log = data is not None or (
            env is None and run.holds("config.yaml") and run.read_config().offline
        )
    if from_a_log:
        if env or video or opponent or baseline:
            raise UsageError(
                "An estimate from a log plays no simulator, so it takes no --env, --video, --opponent or "
                "--baseline."
            )
        options: dict[str, Any] = {"checkpoint": checkpoint, "seed": seed, "torso": torso}
        found = dataclasses.asdict(
            raybow.estimate(directory, data, overrides=_overrides(assignments), **options)
        )
        return print(json.dumps(found) if as_json else "\n".join(estimate_in_words(found)))
    with _prints_to_stderr():
        score = raybow.evaluate(
            directory,
            episodes=episodes,
            seed=seed,
            env=env,
            checkpoint=checkpoint,
            video=video,
            torso=torso,
            overrides=_overrides(assignments),
            opponent=opponent,
            baseline=baseline,
        )
    if score.faults:
        print(
            f"{len(score.faults):,} episode(s) failed. The first error:\n{score.faults[0]}", file=sys.stderr
        )
    print(score_json(score) if as_json else score_text(score, video))


@app.command()
def report(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="Run directories.")],
    out: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Default: report.html, in a lone run's directory."),
    ] = None,
) -> None:
    """Write one HTML page that shows or compares runs."""
    print(f"Wrote {raybow.report(*directories, out=out)}")


@app.command()
def export(
    directory: Directory,
    format: Annotated[Literal["savedmodel", "onnx"], typer.Option(help="The kind of model.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="The ONNX file, or the SavedModel's folder.")],
    checkpoint: Checkpoint = "best",
    torso: Torso = None,
) -> None:
    """Write a run's policy as a model for your own program."""
    done = raybow.export(directory, format, out, checkpoint=checkpoint, torso=torso)
    print(
        f"Wrote {done.path}. On 1,000 random observations its values are within "
        f"{done.largest_difference:.1g} of the policy's.\n{done.description} describes its use."
    )


@app.command()
def record(
    env: EnvArgument,
    policy: Annotated[
        str, typer.Option(metavar="WHO", help="A rule as file.py:name, a run directory or random.")
    ],
    out: Annotated[str, typer.Option(metavar="PATH", help="A new .csv or .parquet file.")],
    episodes: Annotated[int, typer.Option(metavar="N", min=1, help="Exactly this many are played.")] = 100,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The episodes derive from it.")] = 0,
    noise: Annotated[
        float, typer.Option(metavar="SHARE", min=0, max=1, help="The chance of a random legal action.")
    ] = 0.0,
    assignments: Assignments = None,
) -> None:
    """Write a log of a rule's or a run's decisions."""
    from raybow.offline.recording import record as write

    config = to_config(_overrides(assignments) | {"env.id": env, "seed": seed})
    with _prints_to_stderr():
        rows, mean = write(config, policy, episodes, noise, out)
    print(f"Wrote {rows:,} rows to {out}. The {episodes:,} episodes earned {number(mean)} on average.")


@app.command()
def check(env: EnvArgument, assignments: Assignments = None) -> None:
    """Play a few hundred random steps, describe the environment and name its faults."""
    overrides = _overrides(assignments)
    report = check_env(_maker(env, overrides))
    try:
        plan = resolve(None, env, overrides)
    except UsageError:
        if not report.faults:
            raise
        plan = None
    print(redacted(check_text(report, plan)))
    if report.faults:
        raise UsageError(f"{env} has {len(report.faults)} fault(s): see above.")


@app.command()
def serve(
    env: Annotated[str, typer.Argument(metavar="RUN | ENV", help="A run directory, or an environment.")],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", help="0 takes a free one.")] = 10_000,
    checkpoint: Checkpoint = "best",
    follow: Annotated[
        bool, typer.Option("--follow", help="RUN: take each new policy of a live run.")
    ] = False,
    fallback: Annotated[
        str | None, typer.Option(metavar="RULE", help="RUN: the rule for observations unlike training's.")
    ] = None,
    max_episodes: Annotated[
        int, typer.Option(metavar="N", min=1, help="RUN: the most episodes whose memory is kept.")
    ] = 10_000,
    torso: Torso = None,
    max_worlds: Annotated[int, typer.Option(metavar="N", help="ENV: the most worlds at once.")] = 256,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A factory argument that clients may set.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve TLS with this certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Admit only clients that it signed.")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Serve a run's policy over HTTP, or an environment over dm_env_rpc."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if _is_a_run(env):
        if allow or tls_cert or tls_key or tls_ca or assignments:
            raise UsageError(
                "--allow, --set and TLS are for an environment. For TLS, put a proxy before a run."
            )
        from raybow.actors.calls.server import Address as Place

        address = Place.checked(host, port, None)
        import_tensorflow(1)
        from raybow.results import serving

        options: dict[str, Any] = {"fallback": fallback, "follow": follow, "most_episodes": max_episodes}
        return serving.serve(
            env, address, checkpoint=checkpoint, torso=torso, tell=partial(print, flush=True), **options
        )
    if follow or fallback:
        raise UsageError(f"--follow and --fallback are for a run, and {env} is no run directory.")
    from raybow.actors.rpc.served import ServedEnvs
    from raybow.actors.rpc.server import start_server

    maker = _maker(env, _overrides(assignments))
    *_, found = survey(maker, in_pairs=max_worlds > 1)
    if found.streams or found.spec.game:
        kind = "vector" if found.streams else "game of several players"
        raise UsageError(f"{env} is a {kind}, which cannot be served. Name a single environment.")
    if found.calls_in_at or found.mean_elapsed not in (None, 1):
        raise UsageError(f"{env} calls in or has elapsed times, which dm_env_rpc cannot carry.")
    if found.sharing:
        print(
            f"One world at a time, since instances share one simulator: {found.sharing}.",
            file=sys.stderr,
        )
        max_worlds = 1
    with start_server(
        ServedEnvs(maker, found.spec),
        host,
        port,
        max_worlds,
        allowed_settings=allow or (),
        tls_cert_file=tls_cert,
        tls_key_file=tls_key,
        tls_ca_file=tls_ca,
    ) as server:
        print(f"Serving {env} at rpc://{server.address}", flush=True)
        server.wait()


def _is_a_run(name: str) -> bool:
    return not name.startswith("rpc://") and (is_uri(name) or Path(name).expanduser().is_dir())


@contextlib.contextmanager
def _prints_to_stderr() -> Iterator[None]:
    """What a simulator prints, from Python or from C, is no part of a command's result."""
    with redirected(1, to=2), contextlib.redirect_stdout(sys.stderr):
        try:
            yield
        finally:
            ctypes.CDLL(None).fflush(None)


def _overrides(assignments: list[str] | None) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError("--set takes KEY=VALUE, such as agent.n_step=1, but one has no equals sign.")
        overrides[key.strip()] = yaml_text.parse(value, f"--set {key}")
    return flatten(overrides)


def _number(text: str | None, flag: str) -> Any:
    return None if text is None else yaml_text.parse(text, flag)


def _maker(env: str, overrides: dict[str, Any]) -> EnvMaker:
    return maker_of(env, to_config(overrides | {"env.id": env}).env, None)


def _conclude(run: api.Run) -> None:
    kind = "return in the model of the log" if "logged" in (run.final or {}) else "eval return"
    print(
        f"Finished in {duration(run.seconds)}: {run.env_steps:,} steps, {run.updates:,} updates, "
        f"{kind} {number(run.eval_return)}{run.eval_note}.\nThe run is in {redacted(str(run.directory))}"
    )


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    atexit.register(gc.freeze)  # Python's last collections would take a third of a second.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A printed config is UTF-8 under any locale, as a file is.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app()
    except RaybowError as error:
        print(f"raybow: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
