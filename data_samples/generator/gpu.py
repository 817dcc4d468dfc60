"""The transformer's port to a simulated GPU, and the trace that torch.profiler would write of it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from .ascend_json import TORCH_TYPES
from .ascend_tables import RESERVED_MB, RESIDENT_BYTES
from .kernels import Kernel, Tensor, attention, matmul_flop, vector
from .timeline import AUTOGRAD_THREAD, EPOCH_NS, MAIN_THREAD, RANKS, Event, Timeline
from .transformer import HIDDEN, Model, X

_FLOP_PER_US = 235e6
_BYTES_PER_US = 1.3e6
_KERNEL_START_US = 2
_ATTENTION_SLOWDOWN = 1.1
_COMPUTE_STREAM = 7
_COMMUNICATION_STREAM = 20
_LAUNCHES_AFTER_NS = 5000  # From the start of its operator
_LAUNCH_NS = 5000
# The GPU's names for the module classes, the operators and the types of kernel
_CLASSES = {"Attention": "SdpaAttention", "CrossEntropyLoss": "CrossEntropyLossV2", "Embedding": "VocabEmbedding"}
_OPERATORS = {
    "npu::npu_fusion_attention": "aten::_flash_attention_forward",
    "npu::npu_fusion_attention_grad": "aten::_flash_attention_backward",
    "npu::npu_swiglu": "_C::silu_and_mul",
    "npu::npu_swiglu_backward": "_C::silu_and_mul_backward",
    "npu::npu_apply_adam_w": "aten::_fused_adamw_",
}
_KERNELS = {
    "MatMulV3": "sm80_xmma_gemm_bf16_128x128x32",
    "FlashAttentionScore": "flash_fwd_kernel",
    "FlashAttentionScoreGrad": "flash_bwd_kernel",
    "RmsNorm": "rms_norm_kernel",
    "RmsNormGrad": "rms_norm_backward_kernel",
    "SwiGlu": "silu_and_mul_kernel",
    "SwiGluGrad": "silu_and_mul_backward_kernel",
    "ApplyAdamWV2": "multi_tensor_apply_kernel",
    "GatherV2": "indexSelectLargeIndex",
    "EmbeddingDenseGradV2": "embedding_backward_feature_kernel",
    "IndexPut": "index_elementwise_kernel",
    "LogSoftmaxV2": "cunn_SoftMaxForward",
    "LogSoftmaxGrad": "cunn_SoftMaxBackward",
    "NLLLoss": "nll_loss_forward_reduce_cuda_kernel_2d",
    "NLLLossGrad": "nll_loss_backward_reduce_cuda_kernel_2d",
}
_ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


class GpuTimeline(Timeline):
    """A GPU. Matmuls run at one rate whatever their shapes, attention is a little slower, and there is no AI CPU."""

    def launch(self, name: str, kernel: Kernel) -> Event:
        if kernel.type == "MatMulV3":
            left, right = kernel.inputs
            duration_us = matmul_flop(left, right, kernel.output) / _FLOP_PER_US
        elif kernel.type.startswith("FlashAttention"):
            on_npu = attention(kernel.output, backward=kernel.type.endswith("Grad"))
            duration_us = _ATTENTION_SLOWDOWN * on_npu.duration_us
        else:
            moved_bytes = sum(tensor.size for tensor in (kernel.output, *kernel.inputs))
            duration_us = _KERNEL_START_US + moved_bytes / _BYTES_PER_US
        ported = replace(
            kernel, name=_KERNELS.get(kernel.type, "vectorized_elementwise_kernel"), duration_us=duration_us
        )
        return super().launch(_OPERATORS.get(name, name), ported)


class GpuModel(Model):
    """The port. Some classes have other names, the norm is one kernel, the gate is a module, and DDP wraps it all."""

    @contextmanager
    def module(self, name: str, source: str) -> Iterator[None]:
        if name == "Transformer":
            with (
                super().module("DistributedDataParallel", "torch/nn/parallel/distributed.py(1637)"),
                super().module(name, source),
            ):
                yield
        else:
            with super().module(_CLASSES.get(name, name), source):
                yield

    def rms_norm(self) -> None:
        scale = Tensor((HIDDEN,))
        with self.module("FusedRMSNorm", "model.py(14)"):
            gradient = "aten::_fused_rms_norm_backward", vector("", "RmsNormGrad", X, X, X, scale)
            self.apply(("aten::_fused_rms_norm", vector("", "RmsNorm", X, X, scale)), "FusedRmsNormBackward0", gradient)

    def gate(self, wide: Tensor, gated: Tensor) -> None:
        with self.module("SiluAndMul", "model.py(38)"):
            super().gate(wide, gated)


def _span(cat: str, name: str, pid: int, tid: int, start: int, end: int, args: dict[str, Any]) -> dict[str, Any]:
    times = {"ts": (start - EPOCH_NS) / 1000, "dur": (end - start) / 1000}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def _host_spans(timeline: Timeline) -> Iterator[dict[str, Any]]:
    for event in timeline.events:
        category = event.category
        name = event.name.replace("Npu", "")
        args: dict[str, Any] = {}
        if category == "cann":
            category, name = "cuda_runtime", "cudaStreamSynchronize"
        elif name.startswith(("ProfilerStep#", "Optimizer.", "enumerate(")):
            category = "user_annotation"
        if event.sequence >= 0:
            args |= {"Sequence number": event.sequence, "Fwd thread id": int(event.thread == AUTOGRAD_THREAD)}
        if event.inputs:
            args["Input Dims"] = [tensor.shape for tensor in event.inputs]
            args["Input type"] = [TORCH_TYPES[tensor.dtype] for tensor in event.inputs]
        yield _span(category, name, MAIN_THREAD, event.thread, event.start, event.end, args)


def _launches_and_kernels(timeline: Timeline) -> Iterator[dict[str, Any]]:
    """Yield two spans for each task, which share a correlation id: the call that launched it, and its kernel."""
    for number, task in enumerate(timeline.tasks, 1):
        args = {"correlation": number}
        start = task.operator.start + _LAUNCHES_AFTER_NS
        thread = task.operator.thread
        yield _span("cuda_runtime", "cudaLaunchKernel", MAIN_THREAD, thread, start, start + _LAUNCH_NS, args)
        if task.kernel:
            yield _span("kernel", task.kernel.name, 0, _COMPUTE_STREAM, task.start, task.end, args)
        else:
            yield _span("kernel", _ALL_REDUCE, 0, _COMMUNICATION_STREAM, task.start, task.end, args)


def _memory_marks(timeline: Timeline) -> Iterator[dict[str, Any]]:
    """Yield a mark for each allocation and release, in order of time. A block's number serves as its address."""
    changes = []
    for address, block in enumerate(timeline.blocks):
        changes.append((block.allocated, address, block.size))
        if block.released:
            changes.append((block.released, address, -block.size))
    total = RESIDENT_BYTES
    for instant, address, size in sorted(changes):
        total += size
        args = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size}
        args |= {"Total Allocated": total, "Total Reserved": int(RESERVED_MB * 2**20)}
        place = {"pid": MAIN_THREAD, "tid": MAIN_THREAD, "ts": (instant - EPOCH_NS) / 1000}
        yield {"ph": "i", "name": "[memory]", **place, "args": args}


def export(timeline: Timeline, folder: Path) -> None:
    """Write the trace, and the kit's record beside it."""
    steps = timeline.steps
    trace = {
        "schemaVersion": 1,
        "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": RANKS},
        "baseTimeNanoseconds": EPOCH_NS,
        "traceEvents": [*_host_spans(timeline), *_launches_and_kernels(timeline), *_memory_marks(timeline)],
    }
    record = {
        "format_version": 1,
        "capture": folder.parent.name,
        "window": 0,
        "backend": "cuda",
        "level": "L2",
        "device": "Simulated GPU",
        "first_step": timeline.tasks[0].step,
        "steps": len(steps),
        "steps_us": sum(step.duration for step in steps) / 1000,
        "simulated": True,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "simulated.pt.trace.json").write_bytes(json.dumps(trace, separators=(",", ":")).encode())
    (folder / "npuprof_record.json").write_bytes(json.dumps(record, indent=4).encode())
