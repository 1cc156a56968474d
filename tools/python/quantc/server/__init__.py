"""Serves built folders over HTTP, with OpenAI's API. See docs/serving.md."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..runtime.extras import require_extra
from .settings import Settings

if TYPE_CHECKING:
    from .app import App

__all__ = ["Settings", "create_app"]


def create_app(models: Mapping[str, Any], settings: Settings | None = None) -> "App":
    """Returns an ASGI application. Its threads end with its lifespan, or at its `close()`.

    `models` has a source, or what `from_pretrained` made of one, for each name that clients use.
    """
    require_extra("serve", "serving")
    from .app import App

    return App(models, settings or Settings())
