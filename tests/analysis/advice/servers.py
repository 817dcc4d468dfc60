"""An engine's kernels as a lone kernel_details.csv has them, with round times. A pass of the model takes 2,100 us."""

import pandas as pd

from tests.analysis.scenes import Scene

LAYERS = 8
# The type and microseconds of each kernel of a layer: 250 in all.
LAYER = [
    ("MatMulV2", 40),
    ("ScatterPaKvCache", 5),
    ("FusedInferAttentionScore", 50),
    ("MatMulV2", 30),
    ("AddRmsNorm", 5),
    ("MatMulV3", 70),
    ("SwiGlu", 5),
    ("MatMulV2", 40),
    ("AddRmsNorm", 5),
]
# From the first matmul to the last, which is the head's
GAPS_IN_A_PASS = LAYERS * len(LAYER)
ATTENTION = "FusedInferAttentionScore"


class Server(Scene):
    """Each call adds steps. `slower` maps a layer and a type to the microseconds that its kernel takes longer."""

    def __init__(self, *, layers=LAYERS, **info):
        super().__init__(**info)
        self.step, self.layers = None, layers

    def decode(self, steps=6, batch=8, *, graph="full", gap=0, before=0, in_sampler=0, slower=None):
        """Steps whose kernels outside a graph each follow a `gap`. The `graph` is full, piecewise or None."""
        for _ in range(steps):
            self._pass(batch, batch, 1, graph, gap, before, slower or {})
            self._sample(batch, in_sampler)
        return self

    def prefill(self, batch=2, *, times=10, before=0, slower=None):
        """A step whose layers take so many `times` those of a decode step."""
        self._pass(batch, 512, times, None, 0, before, slower or {})
        return self._sample(batch, 0)

    def _pass(self, batch, tokens, times, graph, gap, before, slower):
        hidden = f"{tokens},2048"
        keys = "3238,128,512" if tokens == batch else f"{tokens},4,128"
        model_id = 47 if graph else None
        self.run("GatherV2", 10, before, name="aclnnEmbedding_GatherV2", input_shapes=f"32000,2048;{tokens}")
        self.run("RmsNorm", 10 + slower.get((0, "RmsNorm"), 0), input_shapes=f"{hidden};2048", model_id=model_id)
        for layer in range(self.layers):
            for position, (type, length) in enumerate(LAYER):
                is_eager = graph is None or (graph == "piecewise" and type == ATTENTION)
                shapes = f"{tokens},32,128;{keys};{keys}" if type == ATTENTION else f"{hidden};2048,2048"
                self.run(
                    type,
                    length * times + slower.get((layer, type), 0),
                    gap if is_eager and (layer, position) != (0, 0) else 0,
                    input_shapes=shapes,
                    model_id=None if is_eager else model_id,
                )
        head = f"{batch},2048;32000,2048"
        self.run("MatMulV2", 70, 0 if graph else gap, input_shapes=head, output_shapes=f"{batch},32000")

    def _sample(self, batch, gap):
        return self.run("ArgMaxV2", 10, gap, input_shapes=f"{batch},32000", output_shapes=str(batch))

    def as_tables(self):
        kernels = super().as_tables()["kernels"].copy()
        kernels["model_id"] = pd.array([row.get("model_id") for row in self.kernels], "Int64")
        step = kernels["type"].isin(["GatherV2"]).cumsum()
        kernels["task_id"] = kernels.groupby(step).cumcount()
        return {"kernels": kernels} | self.tables
