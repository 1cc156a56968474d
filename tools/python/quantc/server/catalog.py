"""The models of a server, by the names that clients use."""

import os
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, TypeVar

from ..compiler.errors import ArgumentError
from ..pretrained import from_pretrained
from ..tasks.classifier import Classifier
from ..tasks.embedder import Embedder
from ..tasks.generator import TextGenerator
from ..tasks.task import Task
from ..tasks.transcriber import Transcriber
from .encoders import EmbeddingService, RerankService
from .engine import default_cache_bytes
from .errors import ApiError
from .exchange import Exchange
from .generation import GenerationService
from .metrics import Metrics
from .service import Provisions, Service
from .settings import Settings
from .transcription import TranscriptionService
from .turns import Turns

_Kind = TypeVar("_Kind", bound=Service)


def _start_service(model: Task, provisions: Provisions) -> Service:
    match model:
        case TextGenerator():
            return GenerationService(model, provisions)
        case Embedder():
            return EmbeddingService(model, provisions)
        case Classifier():
            return RerankService(model, provisions)
        case Transcriber():
            return TranscriptionService(model, provisions)
    raise ArgumentError(
        f"{provisions.name} is no generator, embedder, reranker or transcriber, so it cannot be "
        "served; if it should be one, name that with --task"
    )


class Catalog:
    def __init__(self, sources: Mapping[str, Any], settings: Settings, metrics: Metrics) -> None:
        if not sources:
            raise ArgumentError("there is no model to serve")
        models = {
            name: each
            if isinstance(each, Task)
            else from_pretrained(each, threads=settings.threads)
            for name, each in sources.items()
        }
        generators = sum(isinstance(each, TextGenerator) for each in models.values())
        cache_bytes = max((settings.cache_memory or default_cache_bytes()) // max(generators, 1), 1)
        have_own_processors = 0 < settings.threads * len(models) <= len(os.sched_getaffinity(0))
        shared_turns = Turns()
        self._created = int(time.time())
        self.services: dict[str, Service] = {}
        try:
            for name, model in models.items():
                turns = Turns() if have_own_processors else shared_turns
                provisions = Provisions(name, settings, turns, metrics, cache_bytes)
                self.services[name] = _start_service(model, provisions)
        except BaseException:
            self.close()
            raise

    def _get(self, name: str) -> Service:
        if name not in self.services:
            message = f"there is no model {name[:200]!r}; there is {', '.join(self.services)}"
            raise ApiError(message, HTTPStatus.NOT_FOUND, param="model", code="model_not_found")
        return self.services[name]

    def describe(self, name: str) -> dict[str, Any]:
        name = self._get(name).name
        return {"id": name, "object": "model", "created": self._created, "owned_by": "quantc"}

    def choose(self, exchange: Exchange, name: str | None, kind: type[_Kind]) -> _Kind:
        """A request needs no name if only one model can answer it."""
        if not (name and isinstance(service := self._get(name), kind)):
            fitting = [each for each in self.services.values() if isinstance(each, kind)]
            if name or len(fitting) != 1:
                fault = f"{name} cannot answer this request" if name else "no model is named"
                choices = " or ".join(each.name for each in fitting)
                advice = f"take {choices}" if fitting else "this server has none that can answer it"
                raise ApiError(f"{fault}; {advice}", param="model")
            service = fitting[0]
        exchange.model = service.name
        return service

    def close(self) -> None:
        for service in self.services.values():
            service.close()
