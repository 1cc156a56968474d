"""The ASGI application: its routes, and what happens around every request."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from .access import Access
from .catalog import Catalog
from .encoders import EmbeddingFields, EmbeddingService, RerankFields, RerankService
from .errors import ApiError, to_api_error
from .exchange import BodyBudget, Exchange, respond_with_json
from .generation import GenerationService
from .generation_fields import ChatFields, CompletionFields
from .metrics import Metrics
from .settings import Settings
from .transcription import TranscriptionFields, TranscriptionService, read_form

# nginx's status for a request whose client has left.
_CLIENT_LEFT = 499
_EXCHANGE = "quantc.exchange"

_Handler = Callable[[Exchange], Awaitable[None]]


class _Endpoint:
    """Starlette calls this as an ASGI application. `access` is None if it needs no key."""

    def __init__(self, handle: _Handler, access: Access | None) -> None:
        self._handle, self._access = handle, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope[_EXCHANGE]
        if self._access:
            self._access.check_key(exchange.headers)
        await self._handle(exchange)


class App:
    def __init__(self, models: Mapping[str, Any], settings: Settings) -> None:
        self._access, self._budget = Access(settings), BodyBudget(settings.max_body)
        self._metrics = Metrics(self._measure)
        self._metrics.body_bytes.set_function(lambda: self._budget.held)
        self._catalog = Catalog(models, settings, self._metrics)
        # The router tries them in this order, so the one with the most requests comes first.
        handlers: list[tuple[str, str, _Handler]] = [
            ("POST", "/v1/embeddings", self._embed),
            ("POST", "/v1/chat/completions", self._chat),
            ("POST", "/v1/completions", self._complete),
            ("POST", "/v1/rerank", self._rerank),
            ("POST", "/v1/audio/transcriptions", functools.partial(self._hear, "transcribe")),
            ("POST", "/v1/audio/translations", functools.partial(self._hear, "translate")),
            ("GET", "/v1/models", self._list_models),
            ("GET", "/v1/models/{name:path}", self._describe_model),
            ("GET", "/metrics", self._report_metrics),
        ]
        routes = [
            Route(path, _Endpoint(handle, self._access), methods=[method])
            for method, path, handle in handlers
        ]
        routes.append(Route("/health", _Endpoint(self._report_health, None), methods=["GET"]))
        self._router = Router(
            routes, redirect_slashes=False, default=self._refuse_path, lifespan=self._live
        )
        self._paths = [route.path_format for route in routes]
        self._entry: ASGIApp = self._serve
        if self._access.origins:
            self._entry = CORSMiddleware(
                self._serve,
                self._access.origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                expose_headers=["Retry-After"],
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._entry if scope["type"] == "http" else self._router)(scope, receive, send)

    def close(self) -> None:
        self._catalog.close()

    @contextlib.asynccontextmanager
    async def _live(self, _: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await asyncio.to_thread(self.close)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope[_EXCHANGE] = Exchange(scope, receive, send, self._budget)
        # With this, the router raises its 405, so that gets the shape of other errors.
        scope["app"], scope["route"] = self, None
        try:
            self._access.check_source(scope, exchange.headers)
            await self._router(scope, receive, send)
        except (asyncio.CancelledError, ClientDisconnect) as error:
            exchange.status = _CLIENT_LEFT
            if isinstance(error, asyncio.CancelledError) and not exchange.has_left:
                raise
        except (KeyboardInterrupt, SystemExit, GeneratorExit):
            raise
        # Nothing may reach the ASGI server, which would log its text. A panic is no Exception.
        except BaseException as error:
            failure = to_api_error(error)
            if exchange.status is None:
                answer = respond_with_json(
                    failure.describe(), failure.status.value, failure.headers
                )
                await exchange.respond(answer)
        finally:
            exchange.close()
            # The scope and the exchange refer to each other, and would wait for the collector.
            del scope[_EXCHANGE]
            route = scope["route"].path_format if scope["route"] else ""
            status = exchange.status or _CLIENT_LEFT
            self._metrics.count_request(route, exchange.model, status, exchange.seconds)

    async def _refuse_path(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._router.not_found(scope, receive, send)
        message = f"this server has no such path; it has {', '.join(self._paths)}"
        raise ApiError(message, HTTPStatus.NOT_FOUND)

    async def _chat(self, exchange: Exchange) -> None:
        fields = ChatFields.parse(await exchange.read_body())
        await self._catalog.choose(exchange, fields.model, GenerationService).chat(exchange, fields)

    async def _complete(self, exchange: Exchange) -> None:
        fields = CompletionFields.parse(await exchange.read_body())
        service = self._catalog.choose(exchange, fields.model, GenerationService)
        await service.complete(exchange, fields)

    async def _embed(self, exchange: Exchange) -> None:
        fields = EmbeddingFields.parse(await exchange.read_body())
        await self._catalog.choose(exchange, fields.model, EmbeddingService).embed(exchange, fields)

    async def _rerank(self, exchange: Exchange) -> None:
        fields = RerankFields.parse(await exchange.read_body())
        await self._catalog.choose(exchange, fields.model, RerankService).rerank(exchange, fields)

    async def _hear(self, task: str, exchange: Exchange) -> None:
        form = await read_form(exchange)
        try:
            fields = TranscriptionFields.check_form(form)
            service = self._catalog.choose(exchange, fields.model, TranscriptionService)
            await service.transcribe(exchange, fields, task)
        finally:
            await form.close()

    async def _list_models(self, exchange: Exchange) -> None:
        models = list(map(self._catalog.describe, self._catalog.services))
        await exchange.respond(respond_with_json({"object": "list", "data": models}))

    async def _describe_model(self, exchange: Exchange) -> None:
        model = self._catalog.describe(exchange.scope["path_params"]["name"])
        await exchange.respond(respond_with_json(model))

    async def _report_health(self, exchange: Exchange) -> None:
        if not all(each.is_alive for each in self._catalog.services.values()):
            raise ApiError("a model has stopped", HTTPStatus.SERVICE_UNAVAILABLE)
        await exchange.respond(respond_with_json({"status": "ok"}))

    def _measure(self) -> dict[str, Mapping[str, float]]:
        return {name: each.measure() for name, each in self._catalog.services.items()}

    async def _report_metrics(self, exchange: Exchange) -> None:
        await exchange.respond(self._metrics.report())
