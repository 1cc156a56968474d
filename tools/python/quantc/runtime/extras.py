"""Says which extra of the package to install, before an import fails without it."""

import importlib.util

_TEXT = "huggingface_hub", "jinja2", "llguidance", "soundfile", "soxr", "tokenizers"
_HTTP = (
    "httptools",
    "prometheus_client",
    "pydantic",
    "python_multipart",
    "starlette",
    "uvicorn",
    "uvloop",
)
_MODULES = {
    "text": _TEXT,
    "build": (*_TEXT, "accelerate", "gguf", "sentence_transformers", "torch", "transformers"),
    "serve": (*_TEXT, *_HTTP),
}


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises ImportError if one of these modules, by default all of the extra, is missing."""
    if missing := [x for x in modules or _MODULES[extra] if not importlib.util.find_spec(x)]:
        raise ImportError(
            f"{purpose} needs quantc's extra '{extra}'; install the wheel with it, or run: "
            f"pip install {' '.join(missing)}"
        )
    if "tokenizers" in (modules or _MODULES[extra]):
        from tokenizers import __version__

        if not __version__.startswith("0."):
            raise ImportError(
                f"{purpose} cannot use tokenizers {__version__}; run: pip install 'tokenizers<1'"
            )
