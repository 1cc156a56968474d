"""Stores what a text generator needs besides its library."""

from typing import Any

from ..tasks.generation_settings import SETTING_NAMES
from .job import Job
from .tokenizer_files import write_tokenizer


def write_text_files(job: Job, tokenizer: Any, generation_config: Any) -> dict[str, Any]:
    """Returns the settings that `TextGenerator` reads."""
    write_tokenizer(job, tokenizer)
    templates = tokenizer.chat_template or {}
    if isinstance(templates, str):
        templates = {"default": templates}
    own = generation_config.to_dict()
    return {
        "chat_templates": {x: templates[x] for x in ("default", "tool_use") if x in templates},
        "named_tokens": tokenizer.special_tokens_map,
        # A model that was tuned for chat often keeps the base model's end token in its settings.
        "chat_end_tokens": [x for x in [tokenizer.eos_token_id] if x is not None],
        "generation": {name: own[name] for name in SETTING_NAMES if own.get(name) is not None},
    }
