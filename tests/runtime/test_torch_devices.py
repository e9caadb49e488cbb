"""Choosing torch's device, and exact float32 under a caller's settings. GPUs are mocked."""

import threading

import pytest

from codeclab import CodeclabError
from codeclab.errors import CodeclabWarning
from codeclab.runtime import torch_devices
from codeclab.runtime.mesh import make_mesh
from codeclab.runtime.torch_devices import choose_device, exact_float32
from tests import support

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def two_gpus(torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch_devices, "_gpu_fault", lambda _, i: None if i < 2 else "too few")


@pytest.mark.usefixtures("two_gpus")
def test_the_device_that_was_asked_for():
    asked = {None: "cuda:0", 1: "cuda:0", "gpu": "cuda:0", " CUDA:1": "cuda:1", "cpu": "cpu"}
    for wanted, device in (asked | {make_mesh(1): "cpu"}).items():
        assert choose_device(wanted, "m") == device
    beside_jax = {2: "cuda:0", (2, 2): "cuda:0", "4x2": "cuda:0", "tpu": "cpu", make_mesh(2): "cpu"}
    for wanted, device in beside_jax.items():
        assert choose_device(wanted, "m", follows_mesh=True) == device
        with pytest.raises(CodeclabError, match="one of torch's devices"):
            choose_device(wanted, "m")
    for wanted, cause in {"cuda:2": "too few", "fast": "one of torch's", 0: "one of"}.items():
        with pytest.raises(CodeclabError, match=cause):
            choose_device(wanted, "m", follows_mesh=True)


def test_a_gpu_that_is_counted_but_does_not_work(torch, monkeypatch):
    def ones(*shape, **options):
        raise RuntimeError("CUDA error: no kernel image is available\nfor execution")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(CodeclabWarning, match="runs on the CPU.*no kernel image"):
        assert choose_device(None, "m") == "cpu"
    with pytest.raises(CodeclabError, match=r"cuda:0: torch cannot run m there .*available for"):
        choose_device("cuda", "m")
    with pytest.raises(CodeclabError, match=r"finds 1 GPU"):
        choose_device("cuda:1", "m")


# Each setting is tried in a forked child, since torch cannot put its switches back as they began.
_SETTINGS = """
import os, sys, torch
from codeclab.runtime.torch_devices import exact_float32

b = torch.backends
def switches():
    owners = b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul, b.mkldnn.conv, b.mkldnn.rnn
    return [owner.fp32_precision for owner in owners]

def everything():
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = "mixed"
    found = [older, b.fp32_precision, b.cudnn.benchmark, torch.get_default_dtype(), *switches()]
    for parent in ("tf32", "ieee"):  # which switches follow their parent
        with b.flags(fp32_precision=parent):
            found += switches()
    return found

for setting in sys.argv[1:]:
    if os.fork() == 0:
        exec(setting)
        before = everything()
        with exact_float32():
            with exact_float32():
                pass
            assert set(switches()) == {"ieee"}, setting
            assert not b.cuda.matmul.allow_tf32 and not b.cudnn.benchmark, setting
            assert torch.ones(1).dtype == torch.float32, setting
        assert everything() == before, setting
        os._exit(0)
    assert os.wait()[1] == 0
"""


def test_every_switch_is_exact_inside_and_as_before_outside(torch):
    settings = (
        "pass",
        "b.fp32_precision = 'tf32'",
        "b.fp32_precision = 'ieee'",
        "b.cudnn.fp32_precision = 'tf32'; b.mkldnn.conv.fp32_precision = 'bf16'",
        "torch.set_float32_matmul_precision('medium')",
        "torch.set_float32_matmul_precision('high')",
        "b.cuda.matmul.allow_tf32 = b.cudnn.allow_tf32 = b.cudnn.benchmark = True",
        "torch.set_default_dtype(torch.bfloat16)",
    )
    result = support.python("-c", _SETTINGS, *settings)
    assert result.status == 0, result.err


def test_autocast_is_off_inside(torch):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        with exact_float32():
            assert (torch.eye(2) @ torch.eye(2)).dtype == torch.float32
        assert (torch.eye(2) @ torch.eye(2)).dtype == torch.bfloat16


def test_a_thread_that_leaves_first_does_not_end_the_others_precision(torch):
    entered, may_leave = threading.Event(), threading.Event()

    def first():
        with exact_float32():
            entered.set()
            may_leave.wait()

    with torch.backends.flags(fp32_precision="tf32"):
        thread = threading.Thread(target=first)
        thread.start()
        entered.wait()
        with exact_float32():
            may_leave.set()
            thread.join()
            assert torch.backends.cuda.matmul.fp32_precision == "ieee"
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
