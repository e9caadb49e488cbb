"""Connecting this process to a Ray cluster that is running, quietly, and never starting one."""

import contextlib
import logging
import os
import re
import signal
import socket
import threading
import warnings
from collections.abc import Iterator

from codeclab.errors import CodeclabError, install_extra, one_line

_HOST_AND_PORT = re.compile(r"\[?([\w.:-]+?)\]?:(\d{1,5})")
_ANSWER_SECONDS = 20
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"  # the type of the frame that answers it
_START_ONE = "start one with `ray start --head`, or give the HOST:PORT that it printed"

_lock = threading.Lock()
_users = 0  # the blocks, in any thread, that are using the connection
_own_connection = contextlib.ExitStack()  # empty if the user's program made the connection


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Connect for the block. A connection that the program has already is used, and stays open."""
    global _users
    if address != "auto":
        _host_and_port(address, f"ray {address}")
    try:
        import ray
    except ImportError:
        raise CodeclabError(
            f"ray {address}: Ray is not installed; {install_extra('ray')}"
        ) from None
    with _lock:
        if ray.is_initialized():
            _check_same_cluster(address)
        else:
            _own_connection.enter_context(_new_connection(address))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _own_connection.close()


def _host_and_port(address: object, label: str) -> tuple[str, int]:
    """Refuses "local" too, for which Ray would start a cluster, and the URLs of other services."""
    match = _HOST_AND_PORT.fullmatch(address) if isinstance(address, str) else None
    if not match or int(match[2]) > 65535:
        raise CodeclabError(
            f"{label}: is not the address of a running cluster; give auto, or the HOST:PORT that "
            "`ray start --head` printed, and run this on one of the cluster's nodes"
        )
    return match[1], int(match[2])


def _check_same_cluster(address: str) -> None:
    import ray
    from ray._private import services

    if ray.util.client.ray.is_connected():
        raise CodeclabError(
            f"ray {address}: this program is connected through Ray Client (ray://), so it shares "
            "no files with the cluster; run it on one of the cluster's nodes"
        )
    current = ray.get_runtime_context().gcs_address
    if address not in ("auto", current):
        wanted = services.canonicalize_bootstrap_address(address)
        if _resolved(wanted).isdisjoint(_resolved(current)):
            raise CodeclabError(
                f"ray {address}: this program is connected to the cluster at {current} already; "
                "give auto to use that one, or call ray.shutdown() first"
            )


def _resolved(address: str | None) -> set[object]:
    with contextlib.suppress(OSError):
        return {found[4] for found in socket.getaddrinfo(*_host_and_port(address, "ray"))}
    return set()


@contextlib.contextmanager
def _new_connection(address: str) -> Iterator[None]:
    import ray
    from ray._private import ray_constants, worker

    with contextlib.ExitStack() as stack:
        logger = logging.getLogger("ray")
        stack.callback(logger.setLevel, logger.level)
        # Ray prints news of dead nodes and waiting actors to stdout, whatever `log_to_driver` is.
        stack.enter_context(_set(worker, "_worker_logs_enabled", False))
        # Under `uv run`, Ray would upload the whole working folder, audio included.
        stack.enter_context(_set(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        logger.setLevel(logging.CRITICAL)
        found = _find_cluster(address)
        stack.callback(ray.shutdown)
        try:
            with _keeping_sigterm(), warnings.catch_warnings(action="ignore"):
                ray.init(found, log_to_driver=False, logging_level=logging.CRITICAL)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise CodeclabError(
                f"ray {address}: cannot be joined ({one_line(error):.300}); check the address, and "
                "that `ray status` works here"
            ) from None
        yield


def _find_cluster(address: str) -> str:
    """The HOST:PORT to join. Ray takes minutes to give up on the faults that are refused here."""
    from ray._private import services

    label = f"ray {address}"
    if address == "auto":
        if chosen := os.environ.get("RAY_ADDRESS"):
            label = f"RAY_ADDRESS={chosen}"
        try:
            address = services.get_ray_address_from_environment("auto", None)
            if address == "auto":  # which RAY_ADDRESS may say too
                services.find_gcs_addresses.cache_clear()  # type: ignore[attr-defined]
                address = services.find_bootstrap_address(None) or min(
                    services.find_gcs_addresses()
                )
        except (ConnectionError, ValueError):
            raise CodeclabError(f"{label}: no cluster runs on this machine; {_START_ONE}") from None
    try:
        with socket.create_connection(_host_and_port(address, label), _ANSWER_SECONDS) as server:
            _check_speaks_grpc(server)
    except OSError as error:
        raise CodeclabError(
            f"{label}: no cluster answers at {address} ({one_line(error)}); {_START_ONE}"
        ) from None
    if not services.find_node_ids():
        raise CodeclabError(
            f"{label}: this machine is not a node of the cluster; run this on one, or first run "
            f"`ray start --address {address} --num-cpus 0 --num-gpus 0`"
        )
    return address


def _check_speaks_grpc(server: socket.socket) -> None:
    """Ray's head does, and its dashboard, whose port is the better known, does not."""
    if os.environ.get("RAY_USE_TLS", "0").lower() in ("0", "false"):
        server.sendall(_HTTP2_GREETING)
        if server.makefile("rb").read(4)[3:] != _HTTP2_SETTINGS:
            raise ConnectionError("another kind of server has that port")


@contextlib.contextmanager
def _set(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name, None)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray replaces the program's handler with one that prints a stack trace and exits with 15."""
    before = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
