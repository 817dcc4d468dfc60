"""NVIDIA's and AMD's GPUs, through torch.profiler."""

from __future__ import annotations

from typing import Any

from npuprof_nb.capture.backends.base import MODULE_PREFIX, DeviceMarks
from npuprof_nb.capture.backends.cards import allocator_figures, fullest_card
from npuprof_nb.capture.backends.cpu import CpuBackend
from npuprof_nb.model.backends import BackendTraits
from npuprof_nb.model.language import translatable


class CudaBackend(CpuBackend):
    """torch.profiler with the GPU's activity."""

    traits = BackendTraits(
        name="cuda",
        title="GPU",
        platform="gpu",
        matmul_alignment_bytes=16,
        allocator_variable="PYTORCH_CUDA_ALLOC_CONF",
        graph_remedy=translatable("capture the step as a CUDA graph (torch.compile with mode='reduce-overhead')"),
        short_float32="TF32",
        short_float32_code="torch.set_float32_matmul_precision('high')",
    )
    order = 20

    @classmethod
    def why_absent(cls, torch: Any) -> str | None:
        """Return None if torch sees a CUDA device, and else the cause and the remedy."""
        if torch.cuda.is_available():
            return None
        return (
            f"torch {torch.__version__} has no CUDA device here. "
            "Check the driver and the torch build, or use --backend auto."
        )

    @classmethod
    def device_marks(cls) -> DeviceMarks:
        """Return the functions that open and close an NVTX range."""
        import torch

        def push(label: str) -> bool:
            # Under emit_nvtx, PyTorch already turns the module's own range into one of NVTX.
            wanted = torch._C._autograd._profiler_type().name != "NVTX"
            if wanted:
                torch.cuda.nvtx.range_push(MODULE_PREFIX + label)
            return wanted

        def pop(was_pushed: bool) -> None:
            if was_pushed:
                torch.cuda.nvtx.range_pop()

        return push, pop

    @classmethod
    def allocator(cls) -> Any:
        """Return ``torch.cuda``."""
        import torch

        return torch.cuda

    @classmethod
    def is_history_on(cls) -> bool:
        """Return whether the allocator is keeping a history."""
        import torch

        return bool(getattr(torch._C, "_cuda_isHistoryEnabled", super().is_history_on)())

    def activities(self) -> list[Any]:
        """Return the GPU's activity, and the host's where the options ask for it."""
        import torch

        if self.options.preset.host:
            return [*super().activities(), torch.profiler.ProfilerActivity.CUDA]
        return [torch.profiler.ProfilerActivity.CUDA]

    def synchronize(self) -> None:
        """Wait for the work that is queued on each GPU that this process has used, or else on the current one."""
        import torch

        for card in allocator_figures(torch.cuda) or [None]:
            torch.cuda.synchronize(card)

    def device(self) -> str | None:
        """Return the name of the model's GPU, or else of the current one."""
        import torch

        return torch.cuda.get_device_name(fullest_card(torch.cuda))


BACKEND = CudaBackend
