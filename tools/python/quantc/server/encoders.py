"""/v1/embeddings and /v1/rerank."""

import asyncio
import base64
import secrets
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field
from starlette.responses import Response

from ..compiler.errors import ArgumentError
from ..tasks.classifier import Classifier
from ..tasks.embedder import Embedder, normalize
from ..tasks.text_encoder import Rows, TextEncoder
from .batching import Batcher
from .errors import ApiError, refuse_size
from .exchange import Exchange, encode_json, respond_with_json
from .fields import TEXTS_DESCRIPTION, Fields, Texts, check_length, list_texts
from .service import Provisions, Service

# OpenAI's limit.
_MOST_TEXTS = 2048
# Writing so many vectors as JSON takes a few milliseconds. Then other requests get their turn.
_ROWS_AT_A_TIME = 64


class EmbeddingFields(Fields):
    input: Annotated[Texts, Field(description=TEXTS_DESCRIPTION)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None


class _Document(Fields):
    text: str


class RerankFields(Fields):
    ignored = Fields.ignored | {"priority"}
    lacking: ClassVar = {"rank_fields": (["text"],), "return_embeddings": (False,)}

    query: str
    documents: Annotated[
        list[str | _Document],
        Field(fail_fast=True, description="a list of strings, or of objects with a text"),
    ]
    top_n: Annotated[int, Field(ge=0)] = 0
    return_documents: bool = True


class _EncoderService(Service):
    def __init__(self, encoder: TextEncoder, provisions: Provisions) -> None:
        super().__init__(provisions)
        self._most_tokens = encoder.max_seq_length
        self._batcher = Batcher(encoder, provisions.turns, provisions.settings.max_queue)

    @property
    def is_alive(self) -> bool:
        return self._batcher.thread.is_alive()

    def measure(self) -> Mapping[str, float]:
        return self._batcher.measure()

    def close(self) -> None:
        self._batcher.close()


def _write_vectors(rows: Rows, first: int, is_base64: bool) -> bytes:
    if is_base64:
        vectors = [b'"%b"' % base64.b64encode(row.tobytes()) for row in rows]
    else:
        vectors = list(map(encode_json, rows.tolist()))
    form = b'{"object":"embedding","index":%d,"embedding":%b}'
    return b",".join([form % each for each in enumerate(vectors, first)])


class EmbeddingService(_EncoderService):
    def __init__(self, embedder: Embedder, provisions: Provisions) -> None:
        super().__init__(embedder, provisions)
        self._width, self._quoted_name = embedder.width, encode_json(self.name)

    async def embed(self, exchange: Exchange, fields: EmbeddingFields) -> None:
        texts = list_texts(fields.input, "input", _MOST_TEXTS)
        check_length(max(map(len, texts)), self._most_tokens, "input")
        if (width := fields.dimensions or self._width) > self._width:
            message = f"dimensions is {width}, and this model has {self._width}"
            raise ApiError(message, param="dimensions")
        rows, tokens = await self._batcher.run(texts)
        rows = rows[:, :width]
        # As at OpenAI, a shortened vector has length 1.
        if width < self._width:
            rows = normalize(rows)
        pieces = []
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            if first:
                await asyncio.sleep(0)
            part = rows[first : first + _ROWS_AT_A_TIME]
            pieces.append(_write_vectors(part, first, fields.encoding_format == "base64"))
        body = (
            b'{"object":"list","data":[%b],"model":%b,'
            b'"usage":{"prompt_tokens":%d,"total_tokens":%d}}'
        ) % (b",".join(pieces), self._quoted_name, tokens, tokens)
        await exchange.respond(Response(body, media_type="application/json"))


class RerankService(_EncoderService):
    def __init__(self, reranker: Classifier, provisions: Provisions) -> None:
        if len(reranker.labels) != 1:
            raise ArgumentError(
                f"{provisions.name} has {len(reranker.labels)} labels; of classifiers, only a "
                "reranker, which has one, can be served"
            )
        super().__init__(reranker, provisions)
        self._max_body = provisions.settings.max_body

    async def rerank(self, exchange: Exchange, fields: RerankFields) -> None:
        texts = [each if isinstance(each, str) else each.text for each in fields.documents]
        list_texts(texts, "documents", _MOST_TEXTS)
        check_length(len(fields.query), self._most_tokens, "query")
        check_length(max(map(len, texts)), self._most_tokens, "documents")
        if len(fields.query) * len(texts) > self._max_body:
            message = f"once for each document, the query takes more than {self._max_body} bytes"
            raise refuse_size(message, "query")
        rows, tokens = await self._batcher.run([(fields.query, text) for text in texts])
        results: list[dict[str, Any]] = [
            {"index": index, "relevance_score": float(rows[index, 0])}
            | ({"document": {"text": texts[index]}} if fields.return_documents else {})
            for index in np.argsort(-rows[:, 0], kind="stable")[: fields.top_n or None].tolist()
        ]
        answer = {
            "id": f"rerank-{secrets.token_hex(12)}",
            "object": "list",
            "model": self.name,
            "results": results,
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }
        await exchange.respond(respond_with_json(answer))
