"""Lone kernel_details.csv files of made-up models, in which the step and the layer of each kernel are known."""

from dataclasses import dataclass, replace

import npuprof_nb
from tests.builders import EPOCH_US, write_csv

ATTENTION = "MatMulV2 ApplyRotaryPosEmb ScatterPaKvCache FusedInferAttentionScore MatMulV2 AddRmsNorm"
DENSE = f"{ATTENTION} MatMulV2 SwiGlu MatMulV2 AddRmsNorm"
EXPERTS = "MoeGatingTopK MoeDistributeDispatchV2 GroupedMatmul SwiGlu GroupedMatmul MoeDistributeCombineV2"
MOE = f"{ATTENTION} MatMulV2 {EXPERTS} AddRmsNorm"
LINEAR = "MatMulV2 CausalConv1d ChunkGatedDeltaRule MatMulV2 AddRmsNorm MatMulV2 SwiGlu MatMulV2 AddRmsNorm"
FORWARD = "RmsNorm MatMulV3 FlashAttentionScore MatMulV3 Add RmsNorm MatMulV3 SwiGlu MatMulV3 Add"
BACKWARD = (
    "MatMulV3 MatMulV3 SwiGluGrad MatMulV3 MatMulV3 RmsNormGrad Add "
    "MatMulV3 MatMulV3 FlashAttentionScoreGrad MatMulV3 MatMulV3 RmsNormGrad Add"
)


@dataclass(frozen=True)
class Planted:
    type: str
    step: int | None = None
    layer: int | None = None
    shapes: str = "N/A"
    pause: int = 1
    duration: int = 10
    stream: int = 2
    model: int = 4294967295
    task: int = 0


def run(types, step=None, layer=None, **more):
    return [Planted(type, step, layer, **more) for type in types.split()]


def stack(layers, step):
    return [kernel for number, types in enumerate(layers) for kernel in run(types, step, number)]


def serving_step(layers, step, batch=None, tokens=None, pause=300, head="GatherV2", tail="MatMulV2 ArgMaxV2"):
    """A step whose first layer has one more norm. With a batch, it has shapes."""
    before = run(head, step) + run("RmsNorm", step, 0)
    body, after = stack(layers, step), run(tail, step)
    if batch:
        shapes = {"FusedInferAttentionScore": f"{tokens},32,128;3238,128,512", "MatMulV2": f"{tokens},64;64,64"}
        body = [replace(kernel, shapes=shapes.get(kernel.type, "N/A")) for kernel in body]
        after = [replace(kernel, shapes=f"{batch},1000") for kernel in after]
    return [replace(before[0], pause=pause), *before[1:], *body, *after]


def training_step(layers, step, micro_batches=1, update="ApplyAdamW ApplyAdamW ApplyAdamW"):
    backward = [kernel for number in reversed(range(layers)) for kernel in run(BACKWARD, step, number)]
    loss = run("RmsNorm MatMulV3 CrossEntropyLoss CrossEntropyLossGrad MatMulV3 MatMulV3 RmsNormGrad", step)
    once = [
        *run("Embedding", step),
        *stack([FORWARD] * layers, step),
        *loss,
        *backward,
        *run("EmbeddingDenseGrad", step),
    ]
    return once * micro_batches + run(update, step)


def replayed(kernels, model=47):
    return [replace(kernel, model=model, task=task) for task, kernel in enumerate(kernels)]


def starts(kernels):
    now, found = 0, []
    for kernel in kernels:
        found.append(now + kernel.pause)
        now += kernel.pause + kernel.duration
    return found


def load(folder, kernels, beside=(), step_ids=()):
    """`beside` are pairs of a start and a kernel on another stream."""
    header = ["Model ID", "Task ID", "Stream ID", "Name", "Type", "Accelerator Core"]
    header += ["Start Time(us)", "Duration(us)", "Input Shapes"]
    rows = [
        [k.model, k.task, k.stream, k.type, k.type, "AI_CORE", f"{EPOCH_US + start}.125", k.duration, k.shapes]
        for start, k in sorted([*zip(starts(kernels), kernels, strict=True), *beside], key=lambda pair: pair[0])
    ]
    rows = [header, *rows]
    if step_ids:
        rows = [[step, *row] for step, row in zip(["Step Id", *step_ids], rows, strict=True)]
    return npuprof_nb.load(write_csv(folder / "kernel_details.csv", rows))


def found_places(profile, kernels):
    """The step and the layer of the row of layers() in which each of these kernels starts."""
    rows = profile.layers()
    at = (
        rows["start_ns"].to_numpy("int64").searchsorted([1000 * (EPOCH_US + s) + 125 for s in starts(kernels)], "right")
    )
    places = rows[["step", "layer"]].astype(object).where(rows[["step", "layer"]].notna(), None)
    return [tuple(places.iloc[row - 1]) if row else (None, None) for row in at]


def true_places(kernels):
    return [(kernel.step, kernel.layer) for kernel in kernels]
