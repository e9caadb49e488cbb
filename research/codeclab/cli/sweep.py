"""Run an experiment's sweep.

Finished runs are skipped, and unfinished ones resume. If a run fails, the others go on, and the
exit status is 3. Any other option sets a field in every run.
"""

import argparse

from codeclab.cli import common, experiments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    experiments.add_arguments(parser, "the folder of the runs (default: runs/EXPERIMENT)")
    parser.add_argument(
        "--grid",
        action="append",
        metavar="FIELD=A,B",
        help="sweep these values in place of the file's sweep; repeat it for more fields",
    )
    parser.add_argument(
        "--part", help="do only this job's share of the runs: I/N with I counted from 0, or slurm"
    )
    parser.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="run them side by side on a Ray cluster that you have started: auto, or HOST:PORT",
    )


def run(args: argparse.Namespace) -> int:
    from codeclab import training

    if args.list_fields:
        return experiments.list_fields(args.file)
    failures = []

    def on_failure(message: str) -> None:
        failures.append(message)
        common.say(f"error: {message}")

    table = training.sweep(
        args.file,
        experiments.parse_fields(args.fields),
        grid=experiments.parse_grid(args.grid) if args.grid else None,
        out=args.output,
        part=args.part,
        ray=args.ray,
        quick=args.quick,
        allow_code_change=args.allow_code_change,
        allow_data_change=args.allow_data_change,
        on_failure=on_failure,
    )
    experiments.print_table(table.drop(columns="folder"))
    if not failures:
        return common.OK
    common.say(f"{len(failures)} run(s) failed; run the sweep again to retry them")
    return common.PARTLY_FAILED if len(failures) < len(table) else common.FAILED
