"""Watching what goes into or comes out of a model's layers."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

Watcher = Callable[[str, Tensor], object]


@contextlib.contextmanager
def watching(modules: Mapping[str, nn.Module], watcher: Watcher, *, inputs: bool = False) -> Iterator[None]:
    """Calls `watcher` with each module's name and its output or, before it runs, its input."""
    with contextlib.ExitStack() as hooks:
        for name, module in modules.items():

            def hook(_: nn.Module, given: Any, *made: Tensor, name: str = name) -> None:
                watcher(name, given[0] if inputs else made[0])

            hooks.enter_context(
                module.register_forward_pre_hook(hook) if inputs else module.register_forward_hook(hook)
            )
        yield
