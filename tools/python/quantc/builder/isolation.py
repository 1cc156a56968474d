"""Keeps a build from disturbing the program that it runs in, and the other way round."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator

import torch
import transformers

# PyTorch's export changes state that all threads share.
_ONE_BUILD = threading.Lock()
_LOGGERS = "sentence_transformers", "torch", "torchao", "transformers"


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Random numbers are seeded, gradients are off, and the libraries print only their errors."""
    with _ONE_BUILD, contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=()))
        torch.default_generator.manual_seed(0)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, _LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        if transformers.logging.is_progress_bar_enabled():
            stack.callback(transformers.logging.enable_progress_bar)
            transformers.logging.disable_progress_bar()
        yield
