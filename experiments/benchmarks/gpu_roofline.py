"""Ceilings on a model's speed on an H100, from the programs that XLA compiles for one on any host.

    python experiments/benchmarks/gpu_roofline.py mimi qwen models/mine

It needs Python 3.12 and `pip install "jax[cuda13]"`, and takes about 20 s for each program. The
programs are those that `tokenize` and `decode_batch` run on many clips. Each kernel is given the
longest of three times: its bytes at the card's bandwidth, its products at their unit's rate, and a
launch. Their sum knows nothing of tuning, caches or the host, so it is no measurement.
"""

import argparse
import collections
import importlib
import math
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies

import codeclab
from codeclab.layers import linear
from codeclab.layers.task import Task, first_codebooks
from codeclab.models.networks import RandomDecoder, decoding_of, encoding_of, with_noise_columns
from codeclab.runtime import engine
from codeclab.runtime.mesh import arrange
from codeclab.runtime.programs import lower_step
from common import PRECISIONS, report, stand_in

H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  driver_version: "13.0.0" runtime_version: "13.0.0" dnn_version: "9.10.0"
}"""
BYTES_A_SECOND = 3.0e12
LAUNCH_SECONDS = 2e-6
OPERATIONS_A_SECOND = {
    "float32": 60e12,
    "TF32": 400e12,
    "16 bits": 800e12,
    "3 passes": 800e12 / 3,
    "6 passes": 800e12 / 6,
}
STAND_INS = "qwen-full", "dac-24khz", "snac-24khz", "s3-v2", "higgs-full"  # seeded, of full size
AIMS = {
    ("mimi", "encoding"): 11_500,
    ("mimi", "decoding"): 11_500,
    ("qwen-full", "decoding"): 1_400,
    ("dac-24khz", "encoding"): 1_500,
}

_ITEM_BYTES = {"pred": 1, "s8": 1, "u8": 1, "bf16": 2, "f16": 2, "f32": 4, "s32": 4, "u32": 4}
_NOT_KERNELS = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "opt-barrier"}
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)")


class Instruction(NamedTuple):
    shape: str
    opcode: str
    operands: list[str]
    attributes: str


Computation = dict[str, Instruction]


class Kernel(NamedTuple):
    kind: str
    shapes: str
    traffic: int  # bytes
    seconds: float


def arrays(shape: str) -> list[tuple[str, list[int]]]:
    """The type and the dimensions of each array in an HLO shape."""
    found = re.findall(r"(\w+)\[([\d,]*)\]", shape)
    return [(dtype, [int(n) for n in dims.split(",") if n]) for dtype, dims in found]


def size(shape: str) -> int:
    return sum(_ITEM_BYTES.get(dtype, 8) * math.prod(dims) for dtype, dims in arrays(shape))


def attribute(instruction: Instruction, pattern: str) -> str:
    if not (found := re.search(pattern, instruction.attributes)):
        raise SystemExit(f"a {instruction.opcode} has no {pattern}, so its time is unknown")
    return found[1]


class Program:
    """The kernels of an optimised program, read from its HLO text."""

    def __init__(self, text: str) -> None:
        self._computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if head := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
                computation = self._computations["ENTRY" if head[1] else head[2]] = {}
            elif found := _INSTRUCTION.match(line):
                name, shape, opcode, operands, attributes = found.groups()
                names = re.findall(r"%([^\s,]+)", operands)
                computation[name] = Instruction(shape, opcode, names, attributes)

    def kernels(self, name: str = "ENTRY") -> Iterator[Kernel]:
        """In the order in which they run, with loops unrolled and the slowest of any branches."""
        computation = self._computations[name]
        for each in computation.values():
            if each.opcode == "while":
                trips = int(attribute(each, r'known_trip_count":\{"n":"(\d+)'))
                yield from list(self.kernels(attribute(each, r"body=%([^\s,]+)"))) * trips
            elif each.opcode == "conditional":
                names = re.findall(r"%([^\s,}]+)", attribute(each, r"(_computations?=.*)"))
                branches = [list(self.kernels(branch)) for branch in names]
                yield from max(branches, key=lambda some: sum(x.seconds for x in some))
            elif each.opcode not in _NOT_KERNELS:
                yield self._kernel(each, computation)

    def _kernel(self, instruction: Instruction, computation: Computation) -> Kernel:
        products = list(self._products(instruction, computation))
        computing = sum(count / OPERATIONS_A_SECOND[unit] for unit, count in products)
        traffic = self._traffic(instruction, computation)
        kind = "the rest"
        if products:
            form = "convolutions" if "__cudnn" in instruction.attributes else "products"
            kind = f"{form}, {products[0][0]}"
        inputs = " ".join(computation[name].shape for name in instruction.operands)
        shapes = re.sub(r"\{.*?\}", "", f"{instruction.shape} from {inputs}")
        seconds = max(traffic / BYTES_A_SECOND, computing, LAUNCH_SECONDS)
        return Kernel(kind, shapes, traffic, seconds)

    def _fused(self, fusion: Instruction) -> Computation:
        return self._computations[attribute(fusion, r"calls=%([^\s,]+)")]

    def _products(
        self, instruction: Instruction, computation: Computation
    ) -> Iterator[tuple[str, int]]:
        """The unit and the count of operations of each product in a kernel."""
        attributes = instruction.attributes
        if instruction.opcode == "fusion":
            fused = self._fused(instruction)
            for each in fused.values():
                yield from self._products(each, fused)
        elif instruction.opcode == "dot" or re.search(r"__cublas|__cudnn\$conv", attributes):
            (dtype, left), (_, right) = (
                arrays(computation[name].shape)[0] for name in instruction.operands[:2]
            )
            if labels := re.search(r"dim_labels=\w+_(\w+)->", attributes):
                depth = math.prod(right) // right[labels[1].index("o")]
            else:
                axes = attribute(instruction, r'lhs_contracting_dim\w+(?:=\{|":\[)([\d,"]*)')
                depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", axes))
            if passes := re.search(r"bf16_bf16_f32_x([36])", attributes, re.IGNORECASE):
                unit = f"{passes[1]} passes"
            elif dtype != "f32":
                unit = "16 bits"
            else:
                unit = "float32" if "highest" in attributes.lower() else "TF32"
            yield unit, 2 * depth * math.prod(arrays(instruction.shape)[0][1])

    def _traffic(self, instruction: Instruction, computation: Computation) -> int:
        """Bytes read and written. An array that is only sliced, or updated, counts by that part."""
        reads = [size(computation[name].shape) for name in instruction.operands]
        written = size(instruction.shape)
        if instruction.opcode == "custom-call":
            written = size(instruction.shape.split("}")[0])  # without its scratch space
        if instruction.opcode == "fusion":
            fused = self._fused(instruction)
            counts = collections.Counter(each.opcode for each in fused.values())
            slices = counts["slice"] + counts["dynamic-slice"] + counts["gather"]
            if slices and not (counts["reduce"] or counts["dot"]):
                reads = [min(read, slices * written) for read in reads]
            for each in fused.values():
                if each.opcode == "dynamic-update-slice":
                    written -= 2 * (size(each.shape) - size(fused[each.operands[1]].shape))
        return max(sum(reads) + written, 0)


def describe(
    args: argparse.Namespace, module: object, task: Task, block: np.ndarray, frame_rate: float
) -> float:
    """Print where a step's time goes. Returns its ceiling, in times real time."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    mesh = arrange(topology.devices)
    rows = engine.layout(task, mesh, sys.maxsize).rows
    rows = args.rows or (min(rows, engine.WHOLE_FRAMES // task.sizes[-1]) if task.whole else rows)
    with mock.patch.object(linear, "has_bfloat16_tensor_cores", return_value=True):  # as an H100
        compiled = lower_step(module, task, mesh, rows, block).compile()
    kernels = list(Program(compiled.as_text() or "").kernels())
    audio_seconds = rows * task.sizes[-1] / frame_rate
    total = sum(kernel.seconds for kernel in kernels)
    gigabytes = getattr(compiled.memory_analysis(), "temp_size_in_bytes", math.nan) / 1e9
    print(f"  {rows} rows of {task.sizes[-1]} frames, with {gigabytes:.1f} GB of activations")
    for kernel, count in collections.Counter(kernels).items():
        if (seconds := count * kernel.seconds) >= args.kernels / 100 * total:
            print(f"  {count:4} x{seconds * 1e3:7.2f} ms  {kernel.kind:22}{kernel.shapes[:140]}")
    for kind in sorted({kernel.kind for kernel in kernels}):
        some = [kernel for kernel in kernels if kernel.kind == kind]
        megabytes = sum(kernel.traffic for kernel in some) / audio_seconds / 1e6
        print(
            f"  {kind:22}{len(some):5} kernels{sum(k.seconds for k in some) * 1e3:8.2f} ms"
            f"{megabytes:8.1f} MB for a second of audio"
        )
    return audio_seconds / total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "models",
        nargs="*",
        default=["mimi", *STAND_INS],
        help="whatever codeclab.load takes, or a stand-in (default: %(default)s)",
    )
    passes = "encoding", "decoding"
    parser.add_argument("--only", nargs="+", choices=passes, default=passes)
    parser.add_argument("--precision", choices=PRECISIONS, default="float32")
    parser.add_argument("--codebooks", type=int, help="to search (default: all)")
    parser.add_argument("--rows", type=int, help="in place of those that the runtime chooses")
    parser.add_argument("--plugin", help="a module to import, which registers a model of your own")
    parser.add_argument(
        "--kernels",
        type=float,
        default=math.inf,
        metavar="PERCENT",
        help="list each kernel that takes at least this share of the time",
    )
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    if args.plugin:
        importlib.import_module(args.plugin)
    as_aimed = (args.precision, args.codebooks, args.rows) == ("float32", None, None)
    for name in args.models:
        tok = codeclab.load(stand_in(name) if name in STAND_INS else name, precision=args.precision)
        for which in (x for x in args.only if x == "encoding" or tok.has_decoder):
            print(f"{name}, {which}", flush=True)
            if which == "encoding":
                count = args.codebooks or tok.num_codebooks
                task = first_codebooks(encoding_of(tok.model), count, tok.provenance.levels)
                samples = np.zeros((task.hop, 1), np.float32)
                if task.windows:  # the step takes these in place of the samples
                    samples, _ = next(iter(task.windows(samples)))
                ceiling = describe(args, tok.model, task, samples, tok.frame_rate)
            else:
                codes = np.zeros((1, tok.num_codebooks), np.int32)
                if isinstance(tok.decoder, RandomDecoder):
                    codes = with_noise_columns(codes, seed=0)
                task = decoding_of(tok.decoder)
                ceiling = describe(args, tok.decoder, task, codes, tok.frame_rate)
            report(
                "ceiling, times real time", ceiling, AIMS.get((name, which)) if as_aimed else None
            )


if __name__ == "__main__":
    main()
