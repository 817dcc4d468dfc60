"""One module for each kind of device. Its `BACKEND` declares the device's traits, and runs its profiler.

Every module here is imported with the package, so each imports its framework only within its functions.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from npuprof_nb.capture.backends.base import Backend
from npuprof_nb.errors import CaptureError
from npuprof_nb.model.backends import register_backend


def _discover() -> dict[str, type[Backend]]:
    """Return the backends of this folder by name, in the order in which ``auto`` tries them."""
    modules = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    backends = [module.BACKEND for module in modules if hasattr(module, "BACKEND")]
    backends.sort(key=lambda backend: backend.order)
    return {backend.traits.name: backend for backend in backends}


BACKENDS = _discover()


def register_traits() -> None:
    """Tell the layers below which backends there are, since they may not import this one."""
    for backend in BACKENDS.values():
        register_backend(backend.traits)


def resolve_backend(asked: str) -> type[Backend]:
    """Return the backend of this name, or for ``auto`` the first that is present. One that is absent is an error."""
    torch = _import_torch()
    if asked == "auto":
        return next(backend for backend in BACKENDS.values() if backend.why_absent(torch) is None)
    backend = BACKENDS[asked]
    problem = backend.why_unusable() or backend.why_absent(torch)
    if problem:
        raise CaptureError(f"The {asked} backend was asked for, but {problem}")
    return backend


def backend_of_device(device: str) -> type[Backend] | None:
    """Return the backend of a device as torch names it, such as ``npu:0`` or ``cpu``, or None if it has none."""
    name, colon, index = device.partition(":")
    backend = BACKENDS.get(name)
    if backend is None:
        return None
    if colon and not (backend.traits.has_device and index.isdecimal()):
        return None
    return backend


def device_examples(index: str) -> str:
    """Return a device of each backend with this index, for a message: ``npu:0, cuda:0 or cpu``."""
    devices = []
    for name, backend in BACKENDS.items():
        if backend.traits.has_device:
            devices.append(f"{name}:{index}")
        else:
            devices.append(name)
    return f"{', '.join(devices[:-1])} or {devices[-1]}"


def _import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except Exception as error:  # torch imports torch_npu, which fails in many ways without CANN.
        raise CaptureError(
            f"Capturing needs torch, which cannot be imported: {error}. Install it, and on an Ascend host source "
            "CANN's set_env.sh before starting Python. Loading a profile works without torch."
        ) from error
