"""One of a request's replies, on its way through the engine."""

import functools
from dataclasses import replace

from ...runtime.beams import Steps
from ...runtime.state import State
from ...tasks.generator import TextGenerator
from ...tasks.reply import Reply, ReplyPlan, ReplyWriter
from .job import Event, Job

# Memory is set aside for so many further tokens at a time, so that few steps need the accounts.
_HEADROOM = 32


class Choice:
    """It has a `state` only while it runs, and not while it follows a leader."""

    # The states that it has besides that one.
    beams = 0

    def __init__(
        self, model: TextGenerator, plan: ReplyPlan, job: Job, index: int, scores_prompt: bool
    ) -> None:
        self._model, self.plan, self.job, self.index = model, plan, job, index
        self.decoding = model.begin_reply(plan, index, scores_prompt)
        self.scores_prompt, self.is_causal = scores_prompt, model.generator.is_causal
        self.max_length = self.decoding.max_length
        # `length` counts the prompt's tokens and the chosen ones, and `computed` the state's.
        self.length = self.prompt_length = self.decoding.length
        self.computed = 0
        # Its place in the order of arrival.
        self.rank = 0
        self.has_started = False
        # The length up to which memory is set aside.
        self.reserved = 0
        # The running choice whose state this one will copy, once that has `fork_length` tokens.
        self.leader: Choice | None = None
        self.fork_length = 0
        # The most that a copy of a prefix has taken for it.
        self.copied_bytes = 0
        # A length at which its state is to be copied for later requests, or zero.
        self.checkpoint = 0

    @property
    def state(self) -> State | None:
        return self.decoding.state

    def set_state(self, state: State | None) -> None:
        self.decoding.state, self.leader = state, None
        self.computed = self.length - self.decoding.missing

    @property
    def has_chosen(self) -> bool:
        return self.length > self.prompt_length

    @property
    def can_restart(self) -> bool:
        """Whether computing its tokens again, in other pieces, would give the same bits."""
        return self.is_causal or not self.has_chosen

    @property
    def is_short_of_memory(self) -> bool:
        return self.reserved < min(self.length + self.decoding.max_draft, self.max_length)

    @property
    def next_length(self) -> int:
        """A length that it may soon have."""
        return min(self.length + _HEADROOM, self.max_length)

    def reserve(self) -> None:
        """A choice that cannot be preempted needs all its memory from the start."""
        self.reserved = self.next_length if self.is_causal else self.max_length

    def count_prompt_work(self) -> int:
        """Counts the tokens that must run before it decodes, those of an encoder too."""
        missing = self.length - self.computed
        if not self.computed and self._model.generator.inputs:
            return missing + len(self.plan.prompt)
        return 0 if missing == 1 and self.has_chosen else missing

    def note_step(self) -> int:
        """Must follow each of its steps. Returns how much of the prompt's work is done by it."""
        work, self.length = self.count_prompt_work(), self.decoding.length
        # The last token that was chosen runs in the next step. Knowing that saves a call into C.
        self.computed = self.length - (1 if self.decoding.chosen else self.decoding.missing)
        return work - self.count_prompt_work()

    @functools.cached_property
    def _writer(self) -> ReplyWriter:
        return ReplyWriter(self.plan, self._model.tokenizer)

    def spell_step(self) -> Event | None:
        """What the last step has added to the reply, if anything."""
        decoding = self.decoding
        if not (decoding.chosen or decoding.ending):
            return None
        if self.scores_prompt and not self.job.prompt_logprobs:
            self.job.prompt_logprobs = decoding.prompt_scores
        return self._spell()

    def _spell(self) -> Event | None:
        decoding, writer = self.decoding, self._writer
        earlier = len(writer.tokens)
        text = "".join(writer.add_chosen(decoding))
        event = Event(self.index, text, writer.tokens[earlier:], writer.logprobs[earlier:])
        if decoding.ending or writer.has_stopped:
            rest, event.reply = writer.finish()
            event.text += rest
        return event


class BeamChoice(Choice):
    """Its prompt runs as any other. Then each of the engine's steps takes one step of a search."""

    def __init__(
        self, model: TextGenerator, plan: ReplyPlan, job: Job, index: int, scores_prompt: bool
    ) -> None:
        assert plan.settings.beams
        only_prompt = replace(plan.settings, options=plan.settings.options | {"max_tokens": 0})
        super().__init__(model, replace(plan, settings=only_prompt), job, index, scores_prompt)
        self.plan, self.beams = plan, plan.settings.beams["num_beams"]
        self.max_length += plan.settings.options["max_tokens"]
        self._search: Steps[Reply] | None = None

    def set_state(self, state: State | None) -> None:
        super().set_state(state)
        self._search = None

    @property
    def can_restart(self) -> bool:
        return not self.decoding.ending

    @property
    def next_length(self) -> int:
        return self.max_length

    def _spell(self) -> Event | None:
        assert self.state
        self._search = self._search or self._model.search_beams(self.plan, self.state)
        try:
            return next(self._search)
        except StopIteration as end:
            return Event(self.index, str(end.value), list(end.value.tokens), reply=end.value)
