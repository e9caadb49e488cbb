"""What the commands share: exit statuses, messages and the model's options."""

import argparse
import itertools
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import codeclab
from codeclab.display.escaping import printable

if TYPE_CHECKING:
    from codeclab.tokenizer import Tokenizer

OK, FAILED, USAGE, PARTLY_FAILED = 0, 1, 2, 3
MODELS = "qwen, mimi, snac, s3, higgs, nano, a hub id, a folder or a weights file"
_FAILURES_SHOWN = 20


def say(message: str) -> None:
    """One line on the standard error, above any progress bar."""
    from tqdm import tqdm

    tqdm.write(printable(f"codeclab: {message}"), file=sys.stderr)


def say_error(error: Exception) -> None:
    say(f"error: {error}")


def print_facts(facts: Mapping[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        print(f"{name:<{width}}  {printable(value)}")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def add_model_arguments(parser: argparse.ArgumentParser, default: str | None = "qwen") -> None:
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model",
        default=default,
        help=f"{MODELS} (default: {default or 'the one that made the codes'})",
    )
    group.add_argument("--codebooks", type=positive, metavar="K", help="use the first K codebooks")
    group.add_argument(
        "--window",
        type=positive,
        help="the attention span, in positions (default: the model's own)",
    )
    group.add_argument(
        "--precision",
        default="float32",
        choices=("float32", "tensorfloat32", "bfloat16"),
        help="the precision of matrix products; only float32, the default, gives the official "
        "codes",
    )
    group.add_argument(
        "--devices",
        help="the devices to use: a count, cpu, cuda:0, or a mesh such as 4x2 (default: all "
        "devices)",
    )


def add_layout_argument(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--layout",
        choices=("frames_first", "codebooks_first"),
        help=f"the order of axes in a .npy file (default: {default})",
    )


def add_strict_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-strict",
        dest="strict",
        action="store_false",
        help="only warn of what is otherwise refused: a model with unknown parts, a GGUF file "
        "that may encode wrongly, codes made by other weights, or a model that hears its padding",
    )


def leave_accelerators_alone() -> None:
    """Keep JAX to the CPU. It would otherwise claim this host's TPU or GPUs, even to use none."""
    import jax

    jax.config.update("jax_platforms", "cpu")


def claim_no_other_devices(args: argparse.Namespace) -> None:
    if str(args.devices).strip().lower().startswith("cpu"):
        leave_accelerators_alone()


def load_model(args: argparse.Namespace, model: str | None = None) -> "Tokenizer":
    claim_no_other_devices(args)
    return codeclab.load(
        model or args.model,
        window=args.window,
        precision=args.precision,
        mesh=args.devices,
        strict=args.strict,
    )


def failure_reporter() -> Callable[[dict[str, Any]], None]:
    count = itertools.count()

    def report(failure: dict[str, Any]) -> None:
        if (shown := next(count)) <= _FAILURES_SHOWN:
            more = "more rows are failing; the summary will say where they are listed"
            say(f"error: {failure['cause']}" if shown < _FAILURES_SHOWN else more)

    return report


def summarise(written: int, files: int) -> int:
    """The exit status of a command that goes on past a bad file."""
    if written == files:
        return OK
    if files > 1:
        say(f"{files - written} of {files} files failed; the causes are above")
    return PARTLY_FAILED if written else FAILED
