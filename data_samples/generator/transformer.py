"""One data-parallel training step of a two-layer transformer, with the problems that data_samples/README.md lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .kernels import Kernel, Tensor, attention, matmul, on_ai_cpu, vector
from .timeline import AUTOGRAD_THREAD, MAIN_THREAD, Block, Event, Timeline

BATCH = 4
SEQUENCE = 1024
HIDDEN = 2048
HEADS = 16
FEED_FORWARD = 5504
VOCABULARY = 32003  # Not aligned, on purpose
LAYERS = 2
TOKENS = BATCH * SEQUENCE
BUCKET_BYTES = 100 << 20  # Gradients are all-reduced once this many are ready.
DATA_LOADING_US = 9000

IDS = Tensor((BATCH, SEQUENCE), "INT64")
# The activations, the same in float32, and one figure for each token
X = Tensor((BATCH, SEQUENCE, HIDDEN))
X32 = Tensor(X.shape, "FLOAT")
ROW = Tensor((BATCH, SEQUENCE, 1), "FLOAT")
SCALAR = Tensor((), "FLOAT")

# An operator's name, and the kernel that it launches
Call = tuple[str, Kernel]


def _call(operator: str, type: str, output: Tensor, *inputs: Tensor) -> Call:
    """Return the call of an ATen operator that launches a vector kernel."""
    api = "aclnn" + operator.title().replace("_", "")
    return f"aten::{operator}", vector(api, type, output, *inputs)


def _cast(source: Tensor, target: Tensor) -> Call:
    return "aten::_to_copy", vector("aclnnCast", "Cast", target, source)


@dataclass
class Node:
    """What the backward pass does for one forward operator."""

    name: str
    calls: list[Call]
    forward: Event
    output: Block
    weight: Tensor | None


class Model:
    """The transformer for one step. Each method runs a part of it on the timeline."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self.tape: list[Node] = []
        self._instances: Counter[str] = Counter()

    @contextmanager
    def module(self, name: str, source: str) -> Iterator[None]:
        """Record a block as the forward call of the next instance of a module class."""
        number = self._instances[name]
        self._instances[name] += 1
        with self.timeline.scope(f"nn.Module: {name}_{number}", "python_function"), self.function(source, "forward"):
            yield

    @contextmanager
    def function(self, source: str, name: str) -> Iterator[None]:
        """Record a block as the call of a Python function."""
        with self.timeline.scope(f"{source}: {name}", "python_function"):
            yield

    def apply(self, call: Call, backward: str, *gradients: Call, weight: Tensor | None = None) -> None:
        """Run a forward operator, and put on the tape the node `backward`, which will run `gradients`."""
        name, kernel = call
        operator = self.timeline.launch(name, kernel)
        operator.sequence = len(self.timeline.events)
        output = self.timeline.allocate(operator, kernel.output.size)
        self.tape.append(Node(backward, list(gradients), operator, output, weight))

    def linear(self, inputs: int, outputs: int) -> None:
        """Run a linear layer with these numbers of features."""
        x = Tensor((TOKENS, inputs))
        weight = Tensor((outputs, inputs))
        y = Tensor((TOKENS, outputs))
        with self.module("Linear", "torch/nn/modules/linear.py(124)"):
            gradients = ("aten::mm", matmul(y, weight, x)), ("aten::mm", matmul(y, x, weight))
            self.apply(("aten::mm", matmul(x, weight, y)), "MmBackward0", *gradients, weight=weight)

    def rms_norm(self) -> None:
        """Run an RMSNorm that is written out in float32."""
        scale = Tensor((HIDDEN,))
        times_row = _call("mul", "Mul", X32, X32, ROW)
        times_scale = _call("mul", "Mul", X, X, scale)
        with self.module("RMSNorm", "model.py(14)"):
            self.apply(_cast(X, X32), "ToCopyBackward0", _cast(X32, X))
            self.apply(_call("pow", "Pows", X32, X32, SCALAR), "PowBackward0", _call("mul", "Mul", X32, X32, X32))
            self.apply(_call("mean", "ReduceMean", ROW, X32), "MeanBackward1")
            self.apply(_call("add", "Add", ROW, ROW, SCALAR), "AddBackward0")
            self.apply(_call("rsqrt", "Rsqrt", ROW, ROW), "RsqrtBackward0", _call("mul", "Mul", ROW, ROW, ROW))
            self.apply(times_row, "MulBackward0", times_row, _call("sum", "ReduceSum", ROW, X32))
            self.apply(_cast(X32, X), "ToCopyBackward0", _cast(X, X32))
            self.apply(times_scale, "MulBackward0", times_scale, _call("sum", "ReduceSum", scale, X))

    def attend(self, query: Tensor) -> None:
        """Run fused attention."""
        self.apply(
            ("npu::npu_fusion_attention", attention(query, backward=False)),
            "NpuFusionAttentionBackward0",
            ("npu::npu_fusion_attention_grad", attention(query, backward=True)),
        )

    def gate(self, wide: Tensor, gated: Tensor) -> None:
        """Run the SwiGLU that halves `wide` to `gated`."""
        self.apply(
            ("npu::npu_swiglu", vector("aclnnSwiGlu", "SwiGlu", gated, wide)),
            "NpuSwigluBackward0",
            ("npu::npu_swiglu_backward", vector("aclnnSwiGluGrad", "SwiGluGrad", wide, gated, wide)),
        )

    def block(self) -> None:
        """Run one layer: attention and an MLP, each after a norm."""
        query = Tensor((BATCH, HEADS, SEQUENCE, HIDDEN // HEADS))
        wide = Tensor((BATCH, SEQUENCE, 2 * FEED_FORWARD))
        gated = Tensor((BATCH, SEQUENCE, FEED_FORWARD))
        with self.module("Block", "model.py(58)"):
            self.rms_norm()
            with self.module("Attention", "model.py(29)"):
                self.linear(HIDDEN, 3 * HIDDEN)
                self.attend(query)
                self.linear(HIDDEN, HIDDEN)
            self.apply(_call("add", "Add", X, X, X), "AddBackward0")
            self.rms_norm()
            with self.module("MLP", "model.py(45)"):
                self.linear(HIDDEN, 2 * FEED_FORWARD)
                self.gate(wide, gated)
                self.linear(FEED_FORWARD, HIDDEN)
            self.apply(_call("add", "Add", X, X, X), "AddBackward0")

    def forward(self) -> None:
        """Run the model and its loss."""
        table = Tensor((VOCABULARY, HIDDEN))
        logits = Tensor((TOKENS, VOCABULARY))
        with self.module("Transformer", "model.py(74)"):
            with self.module("Embedding", "torch/nn/modules/sparse.py(189)"):
                gradient = _call("embedding_dense_backward", "EmbeddingDenseGradV2", table, X, IDS)
                self.apply(_call("embedding", "GatherV2", X, table, IDS), "EmbeddingBackward0", gradient, weight=table)
            for _ in range(LAYERS):
                self.block()
            self.rms_norm()
            self.linear(HIDDEN, VOCABULARY)
        with self.function("train.py(21)", "mask_padding"):
            mask = Tensor(IDS.shape, "BOOL")
            self.timeline.launch(*_call("eq", "Equal", mask, IDS))
            self.timeline.launch("aten::index_put_", on_ai_cpu("aclnnIndexPutImpl", "IndexPut", IDS, IDS, mask))
        with self.module("CrossEntropyLoss", "torch/nn/modules/loss.py(1294)"):
            gradient = _call("log_softmax_backward", "LogSoftmaxGrad", logits, logits, logits)
            self.apply(_call("log_softmax", "LogSoftmaxV2", logits, logits), "LogSoftmaxBackward0", gradient)
            labels = Tensor((TOKENS,), "INT64")
            gradient = _call("nll_loss_backward", "NLLLossGrad", logits, SCALAR, labels)
            self.apply(_call("nll_loss", "NLLLoss", SCALAR, logits, labels), "NllLossBackward0", gradient)

    def backward(self) -> None:
        """Run the tape in reverse on autograd's thread, and all-reduce the gradients in buckets."""
        self.timeline.thread = AUTOGRAD_THREAD
        bucket_bytes = 0
        for node in reversed(self.tape):
            with self.timeline.scope(f"autograd::engine::evaluate_function: {node.name}") as wrapper:
                with self.timeline.scope(node.name) as function:
                    wrapper.sequence = function.sequence = node.forward.sequence
                    function.forward = node.forward
                    for call in node.calls:
                        self.timeline.launch(*call)
                self.timeline.release(node.output)
                if node.weight:
                    bucket_bytes += node.weight.size
                if bucket_bytes >= BUCKET_BYTES or node is self.tape[0]:
                    self.timeline.all_reduce(bucket_bytes)
                    bucket_bytes = 0
        self.timeline.wait_for_collectives()
        self.timeline.thread = MAIN_THREAD


def train_step(model: Model) -> None:
    """Load a batch, run both passes and the optimizer, and wait for the loss."""
    timeline = model.timeline
    with model.function("train.py(30)", "train_step"):
        with timeline.scope("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            timeline.spend(DATA_LOADING_US)
        model.forward()
        with model.function("torch/_tensor.py(592)", "backward"):
            model.backward()
        with timeline.scope("Optimizer.step#AdamW.step"):
            for weight in (node.weight for node in model.tape if node.weight):
                master = Tensor(weight.shape, "FLOAT")
                update = vector("aclnnApplyAdamWV2", "ApplyAdamWV2", master, master, master, master, weight)
                timeline.launch("npu::npu_apply_adam_w", update)
        with model.function("train.py(12)", "log_loss"), timeline.scope("aten::item", inputs=(SCALAR,)):
            timeline.synchronize()
