"""The `codeclab` command. Each command's file imports the library only when it runs."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from codeclab import __version__
from codeclab.cli import (
    convert,
    decode,
    encode,
    evaluate,
    export,
    import_codes,
    info,
    prepare_data,
    report,
    run,
    segment,
    sweep,
    tokenize,
    verify,
)
from codeclab.cli.common import FAILED, USAGE, say
from codeclab.errors import CodeclabError, CodeclabWarning
from codeclab.models.plugins import import_plugin

COMMANDS = {
    "encode": encode,
    "decode": decode,
    "segment": segment,
    "tokenize": tokenize,
    "prepare-data": prepare_data,
    "import": import_codes,
    "export": export,
    "evaluate": evaluate,
    "info": info,
    "verify": verify,
    "convert": convert,
    "run": run,
    "sweep": sweep,
    "report": report,
}
_FOR_EXPERIMENTS = ("run", "sweep", "report")  # an experiment imports its own model


class _Help(argparse.HelpFormatter):
    """Keeps a description's paragraphs, and the usage line short: options are listed below it."""

    def add_usage(
        self,
        usage: str | None,
        actions: Iterable[argparse.Action],
        groups: Iterable[Any],
        prefix: str | None = None,
    ) -> None:
        needed = [action for action in actions if action.required or not action.option_strings]
        super().add_usage(usage, needed, [], prefix)

    def add_text(self, text: str | None) -> None:
        for paragraph in (text or "").split("\n\n"):
            super().add_text(paragraph or None)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # Without abbreviations, a new flag cannot change what an old command line means.
        super().__init__(allow_abbrev=False, formatter_class=_Help, **settings)

    def error(self, message: str) -> NoReturn:
        say(f"error: {message}; see `{self.prog} --help`")
        sys.exit(USAGE)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="codeclab",
        description="Speech tokenizers in JAX.",
        epilog="`codeclab COMMAND --help` describes a command and its options.",
    )
    parser.add_argument("--version", action="version", version=f"codeclab {__version__}")
    commands = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, module in COMMANDS.items():
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.split("\n")[0], description=about)
        module.add_arguments(command)
        if name not in _FOR_EXPERIMENTS:
            command.add_argument(
                "--plugin",
                action="append",
                type=Path,
                metavar="FILE",
                help="import this Python file first, to register your own model or quantizer",
            )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = build_parser()
    args, others = parser.parse_known_args(argv)
    if others and "fields" not in args:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.fields = others  # of an experiment's config
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if issubclass(category, CodeclabWarning):
            say(f"warning: {message}")
        else:
            show_others(message, category, *rest, **named)

    # Not undone on return: a filter that the command adds must last until the process exits.
    warnings.simplefilter("always", CodeclabWarning)
    warnings.showwarning = show
    plugins = getattr(args, "plugin", None) or ()
    if argv is None and not plugins and args.command not in _FOR_EXPERIMENTS:
        # Python's last collections go through all of JAX's objects, for half a second. Only a
        # user's code might rely on them to close its files.
        atexit.register(gc.freeze)
    try:
        for path in plugins:
            import_plugin(path)
        status = COMMANDS[args.command].run(args)
        sys.stdout.flush()
        return status
    except CodeclabError as error:
        say(f"error: {error}")
        return FAILED
    except KeyboardInterrupt as stop:
        say(str(stop) or "interrupted; finished files are whole")
        return 128 + getattr(stop, "signal", signal.SIGINT)
    except BrokenPipeError:  # as in `codeclab info ... | head -1`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
