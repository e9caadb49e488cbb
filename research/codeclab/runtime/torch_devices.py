"""Running other people's torch models: on a device that works, and in exact float32.

Importing this file imports neither torch nor JAX. Call its functions once torch is known to be
installed.
"""

import contextlib
import importlib
import re
import threading
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING

from codeclab.errors import CodeclabError, one_line, warn

if TYPE_CHECKING:
    from codeclab.runtime.mesh import MeshLike


def choose_device(wanted: "MeshLike", model: object, *, follows_mesh: bool = False) -> str:
    """The torch device, "cpu" or "cuda:N", for a `mesh` or `--devices` argument.

    By default that is the first GPU if it can run a kernel, and otherwise the CPU.

    Args:
        wanted: As for `load`'s `mesh`.
        model: The name of what will run there, for messages.
        follows_mesh: True if `wanted` is chiefly for JAX models, and this one runs beside them,
            as a judge does. Then several devices mean the first of them, and a TPU means the CPU.
            Otherwise both are refused.

    Raises:
        CodeclabError: If a GPU was asked for that torch cannot use, or `wanted` is not understood.
    """
    torch = importlib.import_module("torch")
    text, is_several = _as_text(wanted)
    if follows_mesh and re.fullmatch(r"tpu(:\d+)?", text):
        return "cpu"
    if follows_mesh or not is_several:
        if re.fullmatch(r"cpu(:\d+)?", text):
            return "cpu"
        if text == "any":
            return _default_device(torch, model)
        if gpu := re.fullmatch(r"(?:cuda|gpu)(?::(\d+))?", text):
            index = int(gpu[1] or 0)
            if fault := _gpu_fault(torch, index):
                raise CodeclabError(
                    f"cuda:{index}: torch cannot run {model} there ({fault}); choose another "
                    "device, such as cpu, or install the torch that fits the GPU and its driver"
                )
            return f"cuda:{index}"
    raise CodeclabError(
        f"devices {' '.join(str(wanted).split())}: {model} runs on one of torch's devices; give "
        "cpu, or a GPU such as cuda:0"
    )


def _as_text(wanted: "MeshLike") -> tuple[str, bool]:
    """The first device that is meant, or "any", and whether several were asked for."""
    if (devices := getattr(wanted, "devices", None)) is not None:  # a JAX mesh
        first = devices.flat[0]
        return f"{first.platform}:{first.local_hardware_id or 0}", devices.size > 1
    text = "x".join(map(str, wanted)) if isinstance(wanted, tuple) else str(wanted).lower().strip()
    if wanted is None or text == "all":
        return "any", False
    if shape := re.fullmatch(r"([1-9]\d*)(?:[x\u00d7]([1-9]\d*))?", text):
        return "any", int(shape[1]) * int(shape[2] or 1) > 1
    return text, False


def _default_device(torch: ModuleType, model: object) -> str:
    if not torch.cuda.device_count():
        return "cpu"
    if fault := _gpu_fault(torch, 0):
        warn(
            f"{model}: runs on the CPU, since torch cannot use the GPU ({fault}); install the "
            "torch that fits the GPU and its driver, or ask for the device cpu"
        )
        return "cpu"
    return "cuda:0"


def _gpu_fault(torch: ModuleType, index: int) -> str | None:
    """Why torch cannot compute on that GPU, or None if it can.

    torch counts GPUs that its CUDA is too new for, that it has no kernels for, and that another
    program holds. Only running something tells. A convolution tries cuDNN as well.
    """
    if index >= (count := torch.cuda.device_count()):
        return f"it finds {count} GPU(s), numbered from 0"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch warns of what it then raises
            ones = torch.ones(1, 4, 4, dtype=torch.float32, device=f"cuda:{index}")
            torch.nn.functional.conv1d(ones @ ones, ones).cpu()
    except Exception as error:  # a build without CUDA raises AssertionError
        return f"{one_line(error):.160}"
    return None


# torch's precision settings belong to the process, so threads share one change of them. The last
# thread to leave undoes it.
_LOCK = threading.Lock()
_undo = contextlib.ExitStack()
_blocks_open = 0


@contextlib.contextmanager
def exact_float32() -> Iterator[None]:
    """Run torch in IEEE float32 and without gradients, whatever the caller has set.

    It overrides autocast, TF32 and bfloat16 products, the default dtype, and cuDNN's choice of
    algorithm by timing. It may be nested, and entered by several threads at once. The caller's
    settings return when the last block ends; until then, other threads' torch code is exact too.
    """
    global _blocks_open
    torch = importlib.import_module("torch")
    try:
        with _LOCK:
            _blocks_open += 1
            _make_exact(torch)
        with (
            torch.inference_mode(),
            torch.autocast("cpu", enabled=False),
            torch.autocast("cuda", enabled=False),
        ):
            yield
    finally:
        with _LOCK:
            _blocks_open -= 1
            if not _blocks_open:
                _undo.close()


def _make_exact(torch: ModuleType) -> None:
    backends = torch.backends
    if hasattr(backends, "fp32_precision"):  # since torch 2.9
        # A switch that was never set reads as its parent. Parents go first, so that such a switch
        # is left alone and still follows its parent afterwards.
        cudnn, mkldnn = backends.cudnn, backends.mkldnn
        operations = cudnn.conv, cudnn.rnn, mkldnn.conv, mkldnn.rnn, mkldnn.matmul
        for switch in (backends, cudnn, backends.cuda.matmul, *operations):
            _change(switch, "fp32_precision", "ieee")
    else:
        _change(backends.cudnn, "allow_tf32", False)
    # The older switch for products must agree with the newer, or torch raises when it reads it.
    if (products := torch.get_float32_matmul_precision()) != "highest":
        if products == "medium":
            _undo.callback(torch.set_float32_matmul_precision, products)
        else:
            _undo.callback(setattr, backends.cuda.matmul, "allow_tf32", True)
        backends.cuda.matmul.allow_tf32 = False
    _change(backends.cudnn, "benchmark", False)
    if (dtype := torch.get_default_dtype()) != torch.float32:
        _undo.callback(torch.set_default_dtype, dtype)
        torch.set_default_dtype(torch.float32)


def _change(owner: object, name: str, value: object) -> None:
    if (before := getattr(owner, name)) != value:
        _undo.callback(setattr, owner, name, before)
        setattr(owner, name, value)
