"""Chats and completes texts with a built decoder. See docs/models.md."""

import functools
from collections import abc, deque
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from ..runtime.beams import Steps, run_to_end
from ..runtime.decoding import Decoding
from ..runtime.generation import Generator, State
from ..runtime.library import RunError
from ..runtime.text import StopFinder, check_text, encode_text
from .chat_format import ChatFormat, Message
from .constrained.planner import PlannedChat, Planner, ReplyRules
from .folder import TOKENIZER, BuiltFolder
from .generation_settings import join_settings
from .reply import Reply, ReplyPlan, ReplyStream, ReplyWriter
from .task import Task

# A model that only continues text may never end by itself. transformers' pipeline has this limit.
_MOST_TOKENS_OF_A_CONTINUATION = 256
_KEYWORDS_OF_RULES = "tools", "tool_choice", "parallel_tool_calls", "response_format"


def _count_shared(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class PromptTooLongError(RunError):
    """The prompt fills the context."""


class TextGenerator(Task):
    """Any number of threads may share it. `generator` gives the tokens and logits themselves."""

    description = "a text generator"

    def __init__(self, folder: BuiltFolder, threads: int) -> None:
        super().__init__(folder, threads)
        self.generator = Generator(folder.library, folder.path / TOKENIZER, threads=threads)
        self.tokenizer: Any = self.generator.tokenizer
        self._settings = folder.settings
        self.has_chat_template = "default" in self._settings["chat_templates"]
        # The last call's state. The next turn of a chat begins with most of its tokens.
        self._idle: deque[State] = deque(maxlen=1)

    @functools.cached_property
    def _format(self) -> ChatFormat:
        if not self.has_chat_template:
            raise RunError("this model has no chat template; use `complete`")
        templates, named = self._settings["chat_templates"], self._settings["named_tokens"]
        return ChatFormat(self.tokenizer, templates, named)

    @functools.cached_property
    def _planner(self) -> Planner:
        ends = *self.generator.end_tokens, *self._settings["chat_end_tokens"]
        return Planner(self.tokenizer, self.generator.vocabulary, ends)

    def _read_chat(self, messages: Any, variables: Any, **request: Any) -> PlannedChat:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return self._planner.plan_chat(self._format, messages, variables or {}, **request)

    def encode_chat(
        self,
        messages: str | Sequence[Message],
        tools: Sequence[Mapping[str, Any]] | None = None,
        template_variables: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """The tokens of the prompt that `chat` would give to the model."""
        return self._read_chat(messages, template_variables, tools=tools)[0]

    @overload
    def chat(self, messages: Any, *, stream: Literal[True], **settings: Any) -> ReplyStream: ...
    @overload
    def chat(self, messages: Any, **settings: Any) -> Reply: ...
    def chat(self, messages: Any, *, stream: bool = False, **settings: Any) -> Reply | ReplyStream:
        """The assistant's reply to a list of messages, or to one text of the user.

        docs/tools.md describes `tools`, `tool_choice`, `parallel_tool_calls` and `response_format`.
        `template_variables` go to the chat template. Other keywords replace the model's settings.
        """
        pieces = ReplyStream(self._spell(self.plan_chat(messages, **settings)))
        return pieces if stream else pieces.finish()

    @overload
    def complete(self, text: str, *, stream: Literal[True], **settings: Any) -> ReplyStream: ...
    @overload
    def complete(self, text: str, **settings: Any) -> Reply: ...
    def complete(self, text: str, *, stream: bool = False, **settings: Any) -> Reply | ReplyStream:
        """What follows the text or, from a model with an encoder, the answer to it.

        The text is the whole prompt, so a special token that it spells is that token.
        """
        plan = self.plan_completion(check_text(text, "the prompt"), **settings)
        pieces = ReplyStream(self._spell(plan))
        return pieces if stream else pieces.finish()

    def plan_chat(self, messages: Any, **settings: Any) -> ReplyPlan:
        """Checks and tokenizes the arguments of `chat`, and does not run the model."""
        request = {name: settings.pop(name, None) for name in _KEYWORDS_OF_RULES}
        prompt, rules = self._read_chat(
            messages, settings.pop("template_variables", None), **request
        )
        return self._plan(prompt, settings, self._settings["chat_end_tokens"], False, rules)

    def plan_completion(self, prompt: str | Sequence[int], **settings: Any) -> ReplyPlan:
        """As `plan_chat`, for `complete`. The prompt may also be tokens."""
        vocabulary = self.tokenizer.get_vocab_size()
        if isinstance(prompt, str):
            prompt = encode_text(
                self.tokenizer, check_text(prompt, "the prompt"), add_special_tokens=True
            )
        elif outside := [x for x in prompt if not 0 <= x < vocabulary]:
            raise RunError(f"token {outside[0]} of the prompt is outside the vocabulary")
        rules = self._planner.plan_completion(list(prompt), settings.pop("response_format", None))
        # The rules may finish with any end token.
        ends = self._settings["chat_end_tokens"] if rules else ()
        return self._plan(list(prompt), settings, ends, not self.generator.inputs, rules)

    def _plan(
        self,
        prompt: list[int],
        given: Mapping[str, Any],
        ends: Sequence[int],
        continues: bool,
        rules: ReplyRules | None,
    ) -> ReplyPlan:
        """Checks all that it can now, so that an error does not wait for the first piece."""
        # With an encoder, the decoder's own prompt is its start token.
        length = 1 if self.generator.inputs else max(len(prompt), 1)
        if length >= self.generator.context_length:
            raise PromptTooLongError(
                f"the prompt has {length} tokens, and leaves no room in the context of "
                f"{self.generator.context_length}"
            )
        room = self.generator.context_length - length
        usual = _MOST_TOKENS_OF_A_CONTINUATION if continues else room
        settings = join_settings(self._settings["generation"], given, length, usual, room)
        StopFinder(settings.stop_strings)  # Refuses bad stop strings.
        if rules and (settings.beams or settings.options["ignore_end_tokens"]):
            raise RunError(
                "tools and response_format need num_beams=1, and cannot ignore the end tokens"
            )
        return ReplyPlan(prompt, settings, ends, continues, rules)

    @property
    def shares_prefixes(self) -> bool:
        """Whether a reply may go on from the state of another, with no change in any bit."""
        return self.generator.is_causal and not self.generator.inputs

    def start(self, plan: ReplyPlan) -> State:
        """An empty state of the decoder. It has the plan's prompt only as an encoder's input."""
        ids = np.array([plan.prompt], np.int64)
        arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        return self.generator.start(*(arrays[x.name] for x in self.generator.inputs))

    def list_first_tokens(self, plan: ReplyPlan) -> list[int]:
        """The tokens that the decoder reads before it chooses one."""
        is_given = plan.prompt and not self.generator.inputs
        return plan.prompt if is_given else self.generator.start_tokens

    def begin_reply(self, plan: ReplyPlan, choice: int = 0, score_prompt: bool = False) -> Decoding:
        """For a plan without beams. Each of a plan's choices draws with the next seed."""
        options = dict(plan.settings.options)
        if options["seed"] is not None:
            options["seed"] += choice
        stop = () if options["ignore_end_tokens"] else plan.ends
        options["constraint"] = plan.rules.make_constraint() if plan.rules else None
        prompt = self.list_first_tokens(plan)
        return self.generator.begin_reply(prompt, stop=stop, score_prompt=score_prompt, **options)

    def search_beams(self, plan: ReplyPlan, state: State) -> Steps[Reply]:
        """For a plan with beams. The state holds any start of the plan's first tokens."""
        rest, replies = self.list_first_tokens(plan)[len(state.tokens) :], []
        options = plan.settings.beams or {}
        for beam in (yield from self.generator._step_beams(rest, state, plan.ends, options)):
            writer = ReplyWriter(plan, self.tokenizer)
            for token in beam.tokens:
                writer.add(token)
            replies.append(writer.finish()[1])
            replies[-1].score = beam.score
        replies[0].others = replies[1:]
        return replies[0]

    def _decode(self, plan: ReplyPlan, state: State) -> abc.Generator[str, None, tuple[str, Reply]]:
        """Yields text, and returns as `ReplyWriter.finish` does."""
        writer, decoding = ReplyWriter(plan, self.tokenizer), self.begin_reply(plan)
        decoding.state = state
        # Unlike `advance`, this lets Ctrl-C end a long prompt.
        state.append(decoding.tokens[len(state.tokens) :])
        while not (decoding.ending or writer.has_stopped):
            self.generator.advance([decoding])
            yield from writer.add_chosen(decoding)
        return writer.finish()

    def _spell(self, plan: ReplyPlan) -> abc.Generator[str, None, Reply]:
        try:
            state = self._idle.pop()
        except IndexError:
            state = self.start(plan)
        # The last token must run, for its logits.
        state.rewind(_count_shared(state.tokens, self.list_first_tokens(plan)[:-1]))
        if plan.settings.beams:
            reply = run_to_end(self.search_beams(plan, state))
            rest = str(reply)
        else:
            rest, reply = yield from self._decode(plan, state)
        if rest:
            yield rest
        if self.shares_prefixes:
            self._idle.append(state)
        return reply
