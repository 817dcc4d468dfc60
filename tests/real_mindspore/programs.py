"""Small MindSpore programs whose operators can be counted on paper."""

import mindspore as ms
import numpy as np
from mindspore import mint, nn, ops

# Two layers forward, the gradients of both weights, and that of the second layer's input.
MATMULS_PER_BATCH = 5
OPTIMIZERS = {
    "sgd": lambda weights: nn.SGD(weights, 0.01),
    "adam": lambda weights: nn.Adam(weights, 0.01),
    "experimental": lambda weights: ms.experimental.optim.SGD(weights, lr=0.01),
}


def network():
    ms.set_seed(0)
    rng = np.random.default_rng(0)
    net = nn.SequentialCell(nn.Dense(64, 96), nn.ReLU(), nn.Dense(96, 8))
    for weight in net.get_parameters():
        weight.set_data(ms.Tensor(rng.normal(0, 0.1, weight.shape).astype("float32")))
    return net


def arrays(rows=32):
    rng = np.random.default_rng(1)
    return rng.random((rows, 64), "float32"), rng.random((rows, 8), "float32")


def batches(count):
    return ms.dataset.NumpySlicesDataset(arrays(4 * count), shuffle=False, num_parallel_workers=1).batch(4)


class Training:
    """A model, and a `step` that trains it on one batch in one of the usual styles."""

    def __init__(self, style="eager", optimizer="sgd"):
        self.net = net = network()
        self.optimizer = update = OPTIMIZERS[optimizer](net.trainable_params())
        self.x, self.y = map(ms.Tensor, arrays())

        def loss_of(x, y):
            return mint.mean(ops.square(net(x) - y))

        self.gradients_of = gradients_of = ms.value_and_grad(loss_of, None, net.trainable_params())

        def train(x, y):
            loss, gradients = gradients_of(x, y)
            update(gradients)
            return loss

        def train_through_a_helper(x, y):
            return train(x, y)

        @ms.jit
        def compiled_gradients(x, y):
            return ms.value_and_grad(loss_of, None, update.parameters)(x, y)

        def update_outside(x, y):
            loss, gradients = compiled_gradients(x, y)
            update(gradients)
            return loss

        self._train = {
            "eager": lambda: train,
            "jit": lambda: ms.jit(train),
            "jit with a helper": lambda: ms.jit(train_through_a_helper),
            "jit gradients": lambda: update_outside,
            "bytecode": lambda: ms.jit(train, capture_mode="bytecode"),
            "cell": lambda: nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), update),
        }[style]()

    def step(self):
        return self._train(self.x, self.y)

    def weights(self):
        return [weight.asnumpy().tobytes() for weight in self.net.get_parameters()]


def calls_per_step(profile, name="MatMul"):
    """The calls of an operator in each step, by the step's number."""
    kernels = profile.kernels
    return kernels[kernels["name"] == name].groupby("step").size().to_dict()


def codes(profile):
    return {note.code for note in profile.notes}
