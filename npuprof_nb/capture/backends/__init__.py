"""One module for each kind of device. Its `BACKEND` declares the device's traits, and runs its profiler.

Every module here is imported with the package, so each imports its framework only within its functions.
"""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
import sys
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
    if asked == "auto":
        framework = framework_in_use()
    else:
        framework = BACKENDS[asked].framework
    torch = None
    if framework == "torch":
        torch = import_torch()
    if asked == "auto":
        candidates = (backend for backend in BACKENDS.values() if backend.framework == framework)
        return next(backend for backend in candidates if backend.why_absent(torch) is None).for_this_process()
    backend = BACKENDS[asked]
    problem = backend.why_unusable() or backend.why_absent(torch)
    if problem:
        raise CaptureError(f"The {asked} backend was asked for, but {problem}")
    return backend.for_this_process()


def framework_in_use() -> str:
    """Return the first framework that is imported, or else the first that is installed, or else torch."""
    frameworks = list(dict.fromkeys(backend.framework for backend in BACKENDS.values()))
    for name in frameworks:
        if sys.modules.get(name):
            return name
    for name in frameworks:
        if importlib.util.find_spec(name):
            return name
    return "torch"


def _torch_backends() -> dict[str, type[Backend]]:
    return {name: backend for name, backend in BACKENDS.items() if backend.framework == "torch"}


def backend_of_device(device: str) -> type[Backend] | None:
    """Return the backend of a device as torch names it, such as ``npu:0`` or ``cpu``, or None if it has none."""
    name, colon, index = device.partition(":")
    backend = _torch_backends().get(name)
    if backend is None:
        return None
    if colon and not (backend.traits.has_device and index.isdecimal()):
        return None
    return backend


def device_examples(index: str) -> str:
    """Return a device of each backend with this index, for a message: ``npu:0, cuda:0 or cpu``."""
    devices = []
    for name, backend in _torch_backends().items():
        if backend.traits.has_device:
            devices.append(f"{name}:{index}")
        else:
            devices.append(name)
    return f"{', '.join(devices[:-1])} or {devices[-1]}"


def import_torch() -> Any:
    """Return torch, or raise CaptureError with the remedy."""
    try:
        return importlib.import_module("torch")
    except Exception as error:  # torch imports torch_npu, which fails in many ways without CANN.
        raise CaptureError(
            f"Capturing needs torch, which cannot be imported: {error}. Install it, and on an Ascend host source "
            "CANN's set_env.sh before starting Python. For MindSpore, use --backend mindspore. "
            "Loading a profile works without torch."
        ) from error
