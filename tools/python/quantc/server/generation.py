"""/v1/chat/completions and /v1/completions: from a request to the engine, and back."""

import asyncio
import contextlib
import dataclasses
import functools
import secrets
import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from typing import Any

from starlette.responses import Response

from ..tasks.constrained.vocabulary import Vocabulary
from ..tasks.generator import PromptTooLongError, TextGenerator
from ..tasks.reply import ReplyPlan
from .choices import ChatWriter, ChoiceWriter, CompletionWriter, TokenNames
from .engine import Engine, Event, Job, Limits
from .errors import ApiError, refuse_size
from .exchange import Exchange, encode_json, format_event, respond_with_json
from .fields import check_length, list_texts
from .generation_fields import MOST_CHOICES, ChatFields, CompletionFields, GenerationFields
from .service import Provisions, Service
from .workers import Workers

# Threads that render, tokenize and compile. With several, a slow schema holds no other request up.
_PLANNERS = 4
# The log-probabilities of a request with several choices take memory until the last has ended.
_MOST_LOGPROBS = 1 << 20
# An encoder reads its whole prompt in one run, whose time grows with the square of the length.
_TOKENS_FOR_ANY_ENCODER = 2048


def _count_usage(jobs: Sequence[Job]) -> dict[str, Any]:
    prompt = sum(job.usage.prompt_tokens for job in jobs)
    completion = sum(job.usage.completion_tokens for job in jobs)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(job.usage.cached_tokens for job in jobs)},
    }


class _Answer:
    """There is a job for each prompt, and a writer for each of its choices."""

    def __init__(self, model: str, jobs: Sequence[Job], writers: Sequence[ChoiceWriter]) -> None:
        self._jobs, self._writers = jobs, writers
        self._choices_of_a_job = len(writers) // len(jobs)
        self._head = {
            "id": f"{writers[0].id_prefix}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model,
        }

    async def gather(self) -> list[Event]:
        """Returns one event for each choice."""
        wholes = [Event(index) for index in range(len(self._writers))]
        for number, job in enumerate(self._jobs):
            async for event in job:
                wholes[number * self._choices_of_a_job + event.index].extend(event)
        return wholes

    def write(self, events: Sequence[Event]) -> Response:
        choices = [x.write_whole(event) for x, event in zip(self._writers, events, strict=True)]
        kind, usage = self._writers[0].whole_kind, _count_usage(self._jobs)
        return respond_with_json({**self._head, "object": kind, "choices": choices, "usage": usage})

    async def stream(self, includes_usage: bool) -> AsyncGenerator[bytes, None]:
        """The replies to a later prompt are computed meanwhile, and wait for their turn here."""
        head = {**self._head, "object": self._writers[0].chunk_kind}
        # Only the choice is encoded for each token.
        start = format_event(head | {"usage": None} if includes_usage else head).rstrip()[:-1]
        for number, job in enumerate(self._jobs):
            async for event in job:
                writer = self._writers[number * self._choices_of_a_job + event.index]
                if chunks := writer.write_chunks(event):
                    yield b"".join(
                        [b'%b,"choices":[%b]}\n\n' % (start, encode_json(x)) for x in chunks]
                    )
        if includes_usage:
            yield format_event({**head, "choices": [], "usage": _count_usage(self._jobs)})
        yield b"data: [DONE]\n\n"


class GenerationService(Service):
    def __init__(self, model: TextGenerator, provisions: Provisions) -> None:
        super().__init__(provisions)
        settings = provisions.settings
        limits = Limits(settings.max_sequences, settings.max_queue, provisions.cache_bytes)
        self._model, self._engine = model, Engine(model, limits, provisions.turns)
        self._max_queue = settings.max_queue
        self._planners = Workers(_PLANNERS, settings.max_queue + settings.max_sequences)
        self._first_token_seconds = provisions.metrics.first_token_seconds.labels(self.name)

    @property
    def is_alive(self) -> bool:
        return self._engine.is_alive

    def measure(self) -> Mapping[str, float]:
        figures = dataclasses.asdict(self._engine.statistics)
        return {**figures, "cache_limit_bytes": figures["cache_limit"]}

    def close(self) -> None:
        self._planners.close()
        self._engine.close()

    @functools.cached_property
    def _names(self) -> TokenNames:
        return TokenNames(Vocabulary(self._model.tokenizer, self._model.generator.vocabulary, ()))

    def _check(self, plans: Sequence[ReplyPlan], fields: GenerationFields) -> TokenNames | None:
        """Returns what names the tokens, if the answer has log-probabilities."""
        generator = self._model.generator
        longest = max(len(plan.prompt) for plan in plans)
        most = max(generator.context_length, _TOKENS_FOR_ANY_ENCODER)
        if longest > most:
            message = f"the prompt has {longest} tokens, and this model's encoder takes {most}"
            raise PromptTooLongError(message)
        if fields.top_count is None:
            return None
        tokens = sum(plan.settings.options["max_tokens"] for plan in plans)
        if isinstance(fields, CompletionFields) and fields.echo:
            tokens += sum(len(plan.prompt) for plan in plans)
        count = tokens * fields.n * (fields.top_count + 1)
        if count > _MOST_LOGPROBS and len(plans) * fields.n > 1:
            message = f"the answer could have {count} log-probabilities; lower max_tokens or n"
            raise refuse_size(message, "logprobs")
        return self._names

    @contextlib.contextmanager
    def _submit(
        self, plans: Sequence[ReplyPlan], fields: GenerationFields, score_prompt: bool = False
    ) -> Iterator[list[Job]]:
        """However the request ends, its states are freed."""
        jobs: list[Job] = []
        try:
            for plan in plans:
                jobs.append(
                    self._engine.submit(
                        plan, fields.n, stream=fields.stream, score_prompt=score_prompt
                    )
                )
            yield jobs
        finally:
            for job in jobs:
                job.cancel()

    async def _answer(self, exchange: Exchange, fields: GenerationFields, answer: _Answer) -> None:
        if fields.stream:
            includes_usage = bool(fields.stream_options and fields.stream_options.include_usage)
            await exchange.stream(answer.stream(includes_usage), self._first_token_seconds.observe)
        elif fields.top_count is None:
            await exchange.respond(answer.write(await answer.gather()))
        else:
            await exchange.respond(await asyncio.to_thread(answer.write, await answer.gather()))

    async def chat(self, exchange: Exchange, fields: ChatFields) -> None:
        check_length(exchange.body_bytes, self._model.generator.context_length, "messages")
        if not self._model.has_chat_template:
            raise ApiError(f"{self.name} has no chat template; use /v1/completions", param="model")

        def make_plan() -> tuple[ReplyPlan, TokenNames | None]:
            plan = self._model.plan_chat(fields.messages, **fields.to_settings())
            return plan, self._check([plan], fields)

        plan, names = await self._planners.start(make_plan)
        with self._submit([plan], fields) as jobs:
            writers = [ChatWriter(index, names) for index in range(fields.n)]
            await self._answer(exchange, fields, _Answer(self.name, jobs, writers))

    async def complete(self, exchange: Exchange, fields: CompletionFields) -> None:
        # Each prompt takes a place in the queue, so more would never be taken.
        most = min(MOST_CHOICES // fields.n, self._max_queue)
        model, prompts = self._model, list_texts(fields.prompt, "prompt", most)
        check_length(max(map(len, prompts)), model.generator.context_length, "prompt")
        if fields.echo and model.generator.inputs:
            raise ApiError("a model with an encoder cannot echo its prompt", param="echo")

        def make_plans() -> tuple[list[ReplyPlan], list[str], TokenNames | None]:
            settings = fields.to_settings()
            plans = [model.plan_completion(prompt, **settings) for prompt in prompts]
            texts = [x if isinstance(x, str) else model.tokenizer.decode(x, False) for x in prompts]
            return plans, texts, self._check(plans, fields)

        plans, texts, names = await self._planners.start(make_plans)
        with self._submit(plans, fields, score_prompt=fields.echo and bool(names)) as jobs:
            writers: list[ChoiceWriter] = []
            for plan, text, job in zip(plans, texts, jobs, strict=True):
                echoed = model.list_first_tokens(plan) if fields.echo else None
                for _ in range(fields.n):
                    writers.append(CompletionWriter(len(writers), names, job, text, echoed))
            await self._answer(exchange, fields, _Answer(self.name, jobs, writers))
