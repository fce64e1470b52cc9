"""The Python entry point."""

import contextlib
import os
from typing import Any

from yoloprune.recipe import Recipe
from yoloprune.recipe_input import validate
from yoloprune.results import Result


def compress(**recipe: Any) -> Result:
    """Runs a job, or resumes it. The arguments are the recipe's keys, with a dict for each section.

    Raises `Refused` for input that cannot work. A missed target raises nothing: see `Result.met` and `Result.misses`.
    """
    values = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in recipe.items()}
    checked = validate(Recipe, values)

    # Only now, so that a refused recipe does not wait for them.
    from yoloprune import runner
    from yoloprune.display.observer import Observer
    from yoloprune.display.terminal import Terminal

    with contextlib.ExitStack() as stack:
        observers: list[Observer] = [stack.enter_context(Terminal())]
        if checked.metrics_port:
            from yoloprune.display.metrics import serve

            observers.append(stack.enter_context(serve(checked.metrics_host, checked.metrics_port)))
        return runner.run(checked, observers)
