"""One step of training on an NPU, with its allocations. Sizes are in MiB."""

from tests.analysis.host.checkpoints import MAIN, Program

MIB = 1 << 20


class Training(Program):
    """A Net of Blocks, each an Attention and an Mlp, which hold some MiB each for the backward pass.

    Each of those has an output of 2 MiB, which the next one holds. 100 MiB are there from before.
    """

    def __init__(self, **info):
        super().__init__(**info)
        self.blocks, self.levels, self.allocated = [], [], 100 * MIB

    def _changed(self, by_bytes):
        self.allocated += by_bytes
        time_ns = self.clock * 1000 + 500
        self.levels.append({"component": "PTA", "time_ns": time_ns, "allocated_bytes": self.allocated})
        return time_ns

    def alloc(self, mib, time_us=1, **more):
        """Run an operator that allocates, and return the block."""
        with self.call("aten::mm", kernel=len(self.kernels), **more):
            block = {"name": "aten::mm", "size_bytes": mib * MIB, "allocated_ns": self._changed(mib * MIB)}
            times = {"start_ns": self.now * 1000, "duration_us": time_us}
            self.kernels.append({"step": 1, "name": "MatMulV3", "type": "MatMulV3", "core": "AI_CORE"} | times)
        self.now += time_us
        self.blocks.append(block | {"released_ns": None})
        return self.blocks[-1]

    def free(self, *blocks):
        for block in blocks:
            self.clock += 1
            block["released_ns"] = self._changed(-block["size_bytes"])

    def train(self, blocks=4, attention=(20, 100), mlp=(20, 100), state=0, optimizer="Adam"):
        """`attention` and `mlp` are what each call holds, and its time in us. Each node needs 1 MiB for a moment."""
        if state:
            with self.call(f"Optimizer.step#{optimizer}.step", "range"):
                self.alloc(state)
        with self.module("Net"):
            given, saved = self.alloc(2), []
            for _ in range(blocks):
                with self.module("Block"):
                    for name, (mib, time_us) in {"Attention": attention, "Mlp": mlp}.items():
                        with self.module(name):
                            saved.append((self.alloc(mib, time_us - 1, sequence=len(saved)), given))
                            given = self.alloc(2)
            self.alloc(1)
            self.free(given)
        for sequence, held in reversed(list(enumerate(saved))):
            with self.node("MmBackward0", sequence):
                self.free(self.alloc(1, 200), *held)
        self.thread = MAIN
        return self.add(memory=self.levels, operator_memory=self.blocks)
