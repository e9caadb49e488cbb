"""Run an experiment, or resume it.

Any other option sets a field of its config: --loop.steps 100, or --steps 100 if that is unique.
"""

import argparse

from codeclab.cli import common, experiments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiments.add_arguments(parser, "the run's folder (default: under runs/)")
    parser.add_argument(
        "--coordinator",
        metavar="HOST:PORT",
        help="train across hosts: the first host's address, or auto under Slurm or on a TPU pod",
    )
    parser.add_argument(
        "--part",
        metavar="I/N",
        help="with --coordinator HOST:PORT: this is host I of N, counted from 0",
    )


def run(args: argparse.Namespace) -> int:
    from codeclab import training
    from codeclab.runs import cluster

    if args.list_fields:
        return experiments.list_fields(args.file)
    finished = training.run(
        args.file,
        experiments.parse_fields(args.fields),
        out=args.output,
        quick=args.quick,
        allow_code_change=args.allow_code_change,
        allow_data_change=args.allow_data_change,
        coordinator=args.coordinator,
        part=args.part,
    )
    if cluster.is_first():
        facts: dict[str, object] = {"run": finished.folder}
        for name, value in finished.result.items():
            facts[common.printable(name)] = f"{value:.4g}" if isinstance(value, float) else value
        common.print_facts(facts)
    return common.OK
