"""The HTTP server: keeps strangers and browsers out, and hands the requests that came together to a desk."""

import asyncio
import hmac
import ipaddress
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from aiohttp import web
from pydantic import ValidationError

from raybow.actors.calls.openapi import description
from raybow.actors.calls.request import MOST_BODY_BYTES, Answer, Refusal, Request, TooEarly
from raybow.common.errors import UsageError
from raybow.common.redaction import remember
from raybow.common.specs.env_spec import EnvSpec

TOKEN_VARIABLE = "RAYBOW_TOKEN"
_MOST_WAITING = 4_096
_SHUTDOWN_SECONDS = 1.0
_FAILED = "The server has failed, and is stopping."


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    token: str | None = None

    @classmethod
    def checked(cls, host: str, port: int, token: str | None) -> "Address":
        token = token or os.environ.get(TOKEN_VARIABLE) or None
        remember({"token": token})
        if not 0 <= port < 2**16:
            raise UsageError(f"A port lies in 0..65535, and {port} does not.")
        if not (token or _is_loopback(host)):
            raise UsageError(
                f"Anyone who can reach {host or 'this machine'} could call it. Set {TOKEN_VARIABLE} to a "
                "secret, which callers then send as `Authorization: Bearer SECRET`."
            )
        return cls(host, port, token)

    def __str__(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Desk(Protocol):
    """What answers. The server calls it on one thread."""

    spec: EnvSpec

    def accept(self, request: Request, digest: int) -> Any:
        """An `Answer`, or a ticket for `answer`. Where it raises `Refusal`, it has changed nothing."""

    def answer(self, tickets: list[Any]) -> list[Answer]: ...

    def health(self) -> dict[str, Any]: ...


class Server:
    """Runs on a thread of its own. It never waits for a batch to fill: what came in one makes the next."""

    def __init__(self, desk: Desk, address: Address) -> None:
        self._desk, self.address = desk, address
        self._waiting: list[tuple[Any, asyncio.Future[Answer]]] = []
        self._description = description(desk.spec, secured=bool(address.token))
        self.failure: Future[None] = Future()
        """Gets the error, if the desk ever fails."""
        listening: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listening)), daemon=True)
        self._thread.start()
        listening.result()

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    async def _serve(self, listening: Future[None]) -> None:
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=MOST_BODY_BYTES, middlewares=[self._guard])
        app.add_routes(
            [
                web.post("/act", self._act),
                web.get("/health", self._health),
                web.get("/openapi.json", self._api),
            ]
        )
        runner = web.AppRunner(
            app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS, auto_decompress=False
        )
        await runner.setup()
        host, port = self.address.host, self.address.port
        try:
            await web.TCPSite(runner, host, port, backlog=1_024).start()
            self.address = Address(host, runner.addresses[0][1], self.address.token)
            listening.set_result(None)
            await self._closing.wait()
        except (OSError, UnicodeError) as error:
            listening.set_exception(
                UsageError(f"Cannot listen at {self.address}: {error}. Choose another port.")
            )
        finally:
            await runner.cleanup()

    @web.middleware
    async def _guard(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            self._require_trust(request)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return _error(413, f"A request may have {MOST_BODY_BYTES:,} bytes at most.")
        except Refusal as refusal:
            return _error(refusal.status, str(refusal))

    def _require_trust(self, call: web.Request) -> None:
        headers, token = call.headers, self.address.token
        if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
            raise Refusal(403, "A web page may not call this server.")
        if token is None:
            # A page can point a name of its own at this machine, but it cannot change the name that it sends.
            host = headers.get("Host", "localhost")
            if not _is_loopback(
                host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
            ):
                raise Refusal(403, "Call this server as localhost or 127.0.0.1.")
        elif call.path != "/health":
            sent, wanted = (
                x.encode(errors="replace") for x in (headers.get("Authorization", ""), f"Bearer {token}")
            )
            if not hmac.compare_digest(sent, wanted):
                raise Refusal(401, "Send the server's token as `Authorization: Bearer TOKEN`.")

    async def _act(self, call: web.Request) -> web.Response:
        if call.content_type != "application/json":
            raise Refusal(415, "Send JSON, with `Content-Type: application/json`.")
        if (call.content_length or 0) > MOST_BODY_BYTES:
            raise web.HTTPRequestEntityTooLarge(MOST_BODY_BYTES, call.content_length or 0)
        body = await call.read()
        try:
            request = Request.model_validate_json(body)
        except ValidationError as error:
            first = error.errors(include_url=False, include_input=False)[0]
            raise Refusal(
                422, f"{first['loc'][0] if first['loc'] else 'The body'!s:.80}: {first['msg']}."
            ) from None
        if len(self._waiting) >= _MOST_WAITING:
            raise Refusal(429, f"{_MOST_WAITING:,} requests are waiting, which is the limit.")
        if not isinstance(answer := await self._accepted(request, hash(body)), Answer):
            if not self._waiting:
                self._loop.call_soon(self._answer_all)
            self._waiting.append((answer, coming := self._loop.create_future()))
            answer = await coming
        return web.Response(
            body=answer.model_dump_json(exclude_defaults=True), content_type="application/json"
        )

    async def _accepted(self, request: Request, digest: int) -> Any:
        while not self.failure.done():
            try:
                return self._desk.accept(request, digest)
            except TooEarly:
                await asyncio.sleep(0)
        raise Refusal(503, _FAILED)

    def _answer_all(self) -> None:
        waiting, self._waiting = self._waiting, []
        try:
            for (_, coming), answer in zip(waiting, self._desk.answer([x for x, _ in waiting]), strict=True):
                if not coming.done():
                    coming.set_result(answer)
        except Exception as error:
            if not self.failure.done():
                self.failure.set_exception(error)
            for _, coming in waiting:
                if not coming.done():
                    coming.set_exception(Refusal(503, _FAILED))

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok", **self._desk.health()})

    async def _api(self, _: web.Request) -> web.Response:
        return web.json_response(self._description)


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": message}, status=status)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
