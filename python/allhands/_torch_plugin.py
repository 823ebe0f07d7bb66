"""The entry points that torch calls. One runs in every `import torch`, so the backend itself is imported only when it is used."""

import os
from typing import Any

NAME = "allhands"
REPLACE_GLOO = "ALLHANDS_REPLACE_GLOO"


def register() -> None:
    import torch.distributed as dist

    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])


def on_import() -> None:
    import torch.distributed as dist

    if dist.is_available():
        register()
        if _is_on(REPLACE_GLOO):
            from ._replace_gloo import replace_gloo

            replace_gloo()


def _create(description: Any, options: object) -> Any:
    from .torch.creation import create

    return create(description, options)


def _is_on(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value in ("y", "yes", "on", "true", "1"):
        return True
    if value in ("n", "no", "off", "false", "0", ""):
        return False
    raise ValueError(f"{variable} is {os.environ[variable]!r}; the choices are y and n")
