"""The command line. Each command imports what it needs, so that help and refusals are quick."""

import argparse
import contextlib
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import Any

from yoloprune.errors import Failed, Refused
from yoloprune.remote import options

MET, BROKE, REFUSED, MISSED = 0, 1, 2, 3

EXAMPLES = """\
examples:
  yoloprune run model=best.pt data=data.yaml target.keep_flops=0.5 output=runs/half
  yoloprune run recipe.yaml num_workers=4 output=s3://models/half
  yoloprune inspect best.pt
  yoloprune submit recipe.yaml --upload s3://models/me --follow

exit status: 0 targets met; 2 input refused; 3 finished, but a target was missed; 1 anything else"""


def run(words: Sequence[str]) -> int:
    from yoloprune.recipe_input import read_words

    return _compress(read_words(words))


def demo(words: Sequence[str]) -> int:
    from yoloprune.demo import recipe_with_data
    from yoloprune.recipe_input import read_words

    return _compress(recipe_with_data(read_words(words)))


def inspect(words: Sequence[str]) -> int:
    from yoloprune.recipe import Inspection
    from yoloprune.recipe_input import read_words, validate

    named = [word if position or "=" in word else f"model={word}" for position, word in enumerate(words)]
    settings = validate(Inspection, read_words(named))

    from yoloprune.inspection import print_inspection

    print_inspection(settings)
    return MET


def on_cluster(name: str, words: Sequence[str]) -> int:
    chosen = options.parse(name, words)

    with _uncollected():
        from yoloprune.remote import commands

    try:
        missed = getattr(commands, f"{name}_command")(chosen)
    except BrokenPipeError:
        # As after `| head`. Python would try to flush stdout once more as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKE
    return MISSED if missed else MET


COMMANDS = {
    "run": (run, "[RECIPE.yaml] [KEY=VALUE ...]", "compress a model, or resume that job"),
    "inspect": (inspect, "MODEL [KEY=VALUE ...]", "show what a model costs and how far it can be cut"),
    "demo": (demo, "[KEY=VALUE ...]", "train and compress a small model on generated data"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="yoloprune",
        description="Makes trained Ultralytics YOLO models smaller and faster.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"yoloprune {version('yoloprune')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, _, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary, add_help=False)
    for name, summary in options.SUMMARIES.items():
        commands.add_parser(name, help=summary, add_help=False)
    chosen, words = parser.parse_known_args(arguments)
    if chosen.command in options.SUMMARIES:
        stopped = "Stopped. A job that was submitted goes on: see yoloprune list."
        return _guarded(functools.partial(on_cluster, chosen.command), words, stopped)
    command, usage, summary = COMMANDS[chosen.command]
    if {"-h", "--help"} & set(words):
        from yoloprune.reference import as_help

        print(f"usage: yoloprune {chosen.command} {usage}\n\n{summary.capitalize()}.\n\n{as_help(chosen.command)}")
        return MET
    resume = "" if command is inspect else " Run the same command again to resume from the last checkpoint."
    return _guarded(command, words, f"Stopped.{resume}")


def _guarded(command: Callable[[Sequence[str]], int], words: Sequence[str], stopped: str) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return command(words)
    except Refused as error:
        return _say(f"Refused: {error}", REFUSED)
    except (Failed, OSError) as error:
        return _say(f"Failed: {error}", BROKE)
    except KeyboardInterrupt:
        return _say(stopped, BROKE)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """For imports. What they make lasts until the exit, yet searching it for garbage is much of a short command."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _compress(values: dict[str, Any]) -> int:
    from yoloprune.api import compress

    result = compress(**values)

    from yoloprune.display.terminal import print_summary

    print_summary(result)
    return MET if result.met else MISSED


def _say(message: str, status: int) -> int:
    from yoloprune.remote.printing import note

    for line in message.split("\n"):
        note(line)
    return status
