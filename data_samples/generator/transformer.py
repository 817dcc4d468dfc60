"""One data-parallel training step of a two-layer transformer, with the problems that data_samples/README.md lists."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .kernels import Kernel, Tensor, attention, matmul, on_ai_cpu, vector
from .timeline import AUTOGRAD_THREAD, MAIN_THREAD, Block, Event, Timeline

BATCH, SEQUENCE, HIDDEN, HEADS, FEED_FORWARD, VOCABULARY, LAYERS = 4, 1024, 2048, 16, 5504, 32003, 2
TOKENS = BATCH * SEQUENCE
BUCKET_BYTES = 100 << 20

IDS = Tensor((BATCH, SEQUENCE), "INT64")
X = Tensor((BATCH, SEQUENCE, HIDDEN))
X32 = Tensor(X.shape, "FLOAT")
ROW = Tensor((BATCH, SEQUENCE, 1), "FLOAT")
SCALAR = Tensor((), "FLOAT")

Call = tuple[str, Kernel]


def _call(operator: str, type: str, output: Tensor, *inputs: Tensor) -> Call:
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
    def __init__(self, timeline: Timeline) -> None:
        self.t = timeline
        self.tape: list[Node] = []
        self._instances: Counter[str] = Counter()

    @contextmanager
    def module(self, name: str, source: str) -> Iterator[None]:
        number = self._instances[name]
        self._instances[name] += 1
        with self.t.scope(f"nn.Module: {name}_{number}", "python_function"), self.function(source, "forward"):
            yield

    @contextmanager
    def function(self, source: str, name: str) -> Iterator[None]:
        with self.t.scope(f"{source}: {name}", "python_function"):
            yield

    def apply(self, call: Call, backward: str, *gradients: Call, weight: Tensor | None = None) -> None:
        operator = self.t.launch(*call)
        operator.sequence = len(self.t.events)
        self.tape.append(
            Node(backward, list(gradients), operator, self.t.allocate(operator, call[1].output.size), weight)
        )

    def linear(self, inputs: int, outputs: int) -> None:
        x, weight, y = Tensor((TOKENS, inputs)), Tensor((outputs, inputs)), Tensor((TOKENS, outputs))
        with self.module("Linear", "torch/nn/modules/linear.py(124)"):
            gradients = ("aten::mm", matmul(y, weight, x)), ("aten::mm", matmul(y, x, weight))
            self.apply(("aten::mm", matmul(x, weight, y)), "MmBackward0", *gradients, weight=weight)

    def rms_norm(self) -> None:
        scale, times_row = Tensor((HIDDEN,)), _call("mul", "Mul", X32, X32, ROW)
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
        self.apply(
            ("npu::npu_fusion_attention", attention(query, backward=False)),
            "NpuFusionAttentionBackward0",
            ("npu::npu_fusion_attention_grad", attention(query, backward=True)),
        )

    def gate(self, wide: Tensor, gated: Tensor) -> None:
        self.apply(
            ("npu::npu_swiglu", vector("aclnnSwiGlu", "SwiGlu", gated, wide)),
            "NpuSwigluBackward0",
            ("npu::npu_swiglu_backward", vector("aclnnSwiGluGrad", "SwiGluGrad", wide, gated, wide)),
        )

    def block(self) -> None:
        query = Tensor((BATCH, HEADS, SEQUENCE, HIDDEN // HEADS))
        wide, gated = Tensor((BATCH, SEQUENCE, 2 * FEED_FORWARD)), Tensor((BATCH, SEQUENCE, FEED_FORWARD))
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
        table, logits = Tensor((VOCABULARY, HIDDEN)), Tensor((TOKENS, VOCABULARY))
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
            self.t.launch(*_call("eq", "Equal", mask, IDS))
            self.t.launch("aten::index_put_", on_ai_cpu("aclnnIndexPutImpl", "IndexPut", IDS, IDS, mask))
        with self.module("CrossEntropyLoss", "torch/nn/modules/loss.py(1294)"):
            gradient = _call("log_softmax_backward", "LogSoftmaxGrad", logits, logits, logits)
            self.apply(_call("log_softmax", "LogSoftmaxV2", logits, logits), "LogSoftmaxBackward0", gradient)
            labels = Tensor((TOKENS,), "INT64")
            gradient = _call("nll_loss_backward", "NLLLossGrad", logits, SCALAR, labels)
            self.apply(_call("nll_loss", "NLLLoss", SCALAR, logits, labels), "NllLossBackward0", gradient)

    def backward(self) -> None:
        self.t.thread = AUTOGRAD_THREAD
        bucket = 0
        for node in reversed(self.tape):
            with self.t.scope(f"autograd::engine::evaluate_function: {node.name}") as wrapper:
                with self.t.scope(node.name) as function:
                    wrapper.sequence = function.sequence = node.forward.sequence
                    function.forward = node.forward
                    for call in node.calls:
                        self.t.launch(*call)
                self.t.release(node.output)
                bucket += node.weight.size if node.weight else 0
                if bucket >= BUCKET_BYTES or node is self.tape[0]:
                    self.t.all_reduce(bucket)
                    bucket = 0
        self.t.wait_for_collectives()
        self.t.thread = MAIN_THREAD


def train_step(model: Model) -> None:
    t = model.t
    with model.function("train.py(30)", "train_step"):
        with t.scope("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
            t.spend(9000)
        model.forward()
        with model.function("torch/_tensor.py(592)", "backward"):
            model.backward()
        with t.scope("Optimizer.step#AdamW.step"):
            for weight in (node.weight for node in model.tape if node.weight):
                master = Tensor(weight.shape, "FLOAT")
                update = vector("aclnnApplyAdamWV2", "ApplyAdamWV2", master, master, master, master, weight)
                t.launch("npu::npu_apply_adam_w", update)
        with model.function("train.py(12)", "log_loss"), t.scope("aten::item", inputs=(SCALAR,)):
            t.synchronize()
