"""Whose Chrome trace a file is. Kineto and torch_npu share the host's categories, and either may be a bare list."""

from __future__ import annotations

import re
from pathlib import Path

from npuprof_nb.readers.decode.json_text import mentions, text_start

KINETO = "kineto"
ASCEND = "ascend"

_KINETO_HEADER = re.compile(rb'"(?:deviceProperties|distributedInfo|baseTimeNanoseconds|traceName)"\s*:')
_KINETO_EVENTS = re.compile(
    rb'"(?:cat"\s*:\s*"(?:cuda_runtime|cuda_driver|kernel|gpu_memcpy|gpu_memset|user_annotation'
    rb'|Operator|Runtime|Kernel|Memcpy|Memset)"|External id"|PyTorch Profiler)'
)
_ASCEND_EVENTS = re.compile(
    rb'"(?:cat"\s*:\s*"(?:async_npu|async_task_queue|HostToDevice|enqueue|dequeue)"'
    rb'|(?:Ascend Hardware|CANN|HCCL|Overlap Analysis|AI Core Freq|Task Type|NPU \d+)"'
    rb'|labels"\s*:\s*"NPU")'
)
_SHARED_EVENTS = re.compile(rb'"cat"\s*:\s*"(?:cpu_op|python_function)"')
_QUOTED_TIME = re.compile(rb'"ts"\s*:\s*"')  # As torch_npu writes it
_ANY_SPAN = re.compile(rb'"ph"\s*:\s*"[XB]"')
_EVENTS_KEY = re.compile(rb'"traceEvents"\s*:')
_SCHEMA_KEY = re.compile(rb'"schemaVersion"\s*:')
_OWN_EXPORT = b'{"npuprof":'


def dialect_of(file: Path) -> str | None:
    """Return `KINETO` or `ASCEND`, or None for a file that is neither's trace."""
    start = text_start(file).lstrip()
    if re.match(rb"\[\s*\{", start) and b'"ph"' in start:
        return _by_events(file, start, of_the_host_alone=_writer_of_a_list(file, start))
    if not start.startswith(b"{") or start.startswith(_OWN_EXPORT):
        return None
    has_schema = bool(_SCHEMA_KEY.search(start))
    if not (has_schema or _EVENTS_KEY.search(start)):
        return None
    if _KINETO_HEADER.search(start):
        return KINETO
    if not mentions(file, _EVENTS_KEY):
        return None
    dialect = _by_events(file, start, of_the_host_alone=KINETO)
    if dialect is None and has_schema and not mentions(file, _ANY_SPAN):
        return KINETO  # It recorded nothing.
    return dialect


def _writer_of_a_list(file: Path, start: bytes) -> str:
    """Return who wrote a bare list, if it turns out to hold only events that both write."""
    if _QUOTED_TIME.search(start) or file.name.startswith("trace_view"):
        return ASCEND
    return KINETO


def _by_events(file: Path, start: bytes, of_the_host_alone: str) -> str | None:
    """Return the dialect whose own marks the file has. Its start is asked first, since that costs nothing."""
    if _KINETO_EVENTS.search(start):
        return KINETO
    has_shared_events = bool(_SHARED_EVENTS.search(start))
    if has_shared_events and _QUOTED_TIME.search(start):
        return ASCEND
    if mentions(file, _ASCEND_EVENTS):
        return ASCEND
    if mentions(file, _KINETO_EVENTS):
        return KINETO
    if has_shared_events or mentions(file, _SHARED_EVENTS):
        return of_the_host_alone
    return None
