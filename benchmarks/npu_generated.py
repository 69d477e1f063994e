"""Networks of other families than the shared models, with random weights."""

from collections.abc import Callable, Iterator

import numpy as np

from tosa_lower import Builder, Graph, Quantization, Tensor

_ACTIVATIONS = Quantization(0.05)


class _Net:
    def __init__(self, *shape: int) -> None:
        self.b, self._rng = Builder(), np.random.default_rng(0)
        self.input = self.b.input("x", (1, *shape), _ACTIVATIONS)

    def conv(
        self,
        x: Tensor,
        depth: int,
        kernel: int | tuple[int, int] = 1,
        stride: int | tuple[int, int] = 1,
        groups: int = 1,
        dilation: int = 1,
    ) -> Tensor:
        shape = (depth, *np.broadcast_to(kernel, 2), x.shape[3] // groups)
        values = self._rng.normal(0, 30, shape).clip(-127, 127).astype(np.int8)
        weights = self.b.weights(values, 1.4 / (30 * np.sqrt(values[0].size)))
        y = self.b.conv2d(
            x, weights, stride=stride, padding="same", groups=groups, dilation=dilation
        )
        return self.b.quantize(self.b.relu(y), _ACTIVATIONS)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return self.b.quantize(self.b.add(x, y), Quantization(0.07))

    def double(self, x: Tensor) -> Tensor:
        return self.b.resize(x, *(np.arange(2 * size) // 2 for size in x.shape[1:3]))

    def classify(self, x: Tensor) -> Graph:
        mean = self.b.quantize(self.b.reduce("mean", x, (1, 2), keep_dims=True), _ACTIVATIONS)
        return self.b.finish({"y": self.conv(mean, 10)})


def plain() -> Graph:
    net = _Net(64, 64, 3)
    x = net.input
    for depth in (16, 32, 64, 96):
        x = net.b.max_pool2d(net.conv(net.conv(x, depth, 3), depth, 3), 2, stride=2)
    return net.classify(x)


def fire() -> Graph:
    net = _Net(128, 128, 3)
    x = net.conv(net.input, 32, 3, 2)
    for depth in (32, 32, 64, 64, 96, 96):
        if x.shape[3] < 2 * depth:
            x = net.b.max_pool2d(x, 3, stride=2)
        squeezed = net.conv(x, depth // 4)
        x = net.b.concat([net.conv(squeezed, depth), net.conv(squeezed, depth, 3)], 3)
    return net.classify(x)


def dense() -> Graph:
    net = _Net(64, 64, 3)
    x = net.conv(net.input, 16, 3, 2)
    for _ in range(3):
        for _ in range(3):
            x = net.b.concat([x, net.conv(net.conv(x, 48), 16, 3)], 3)
        x = net.b.max_pool2d(net.conv(x, x.shape[3] // 2), 2, stride=2)
    return net.classify(x)


def pyramid() -> Graph:
    net = _Net(120, 160, 3)
    x, levels = net.conv(net.input, 16, 3), []
    for depth in (24, 40, 80):
        x = net.conv(net.conv(x, x.shape[3], 3, 2, groups=x.shape[3]), depth)
        x = net.add(
            x, net.conv(net.conv(net.conv(x, 3 * depth), 3 * depth, 5, 1, 3 * depth), depth)
        )
        levels.append(net.conv(x, 32))
    outputs, x = {}, levels.pop()
    while levels:
        x = net.add(net.double(x), levels.pop())
        outputs[f"y{len(levels)}"] = net.conv(x, 6, 3)
    return net.b.finish(outputs)


def denoiser() -> Graph:
    net = _Net(96, 96, 3)
    x = net.conv(net.input, 16, 3)
    for _ in range(3):
        x = net.add(x, net.conv(net.conv(x, 16, 3), 16, 3))
    return net.b.finish({"y": net.add(net.input, net.conv(x, 3, 3))})


def waveform() -> Graph:
    net = _Net(1, 2000, 4)
    x = net.input
    for depth in (32, 48, 64):
        x = net.conv(x, depth, (1, 7), (1, 2))
        x = net.add(x, net.conv(net.conv(x, depth, (1, 5)), depth, (1, 3)))
    return net.classify(x)


def tower(blocks: int) -> Graph:
    """As deep as is wanted, for timing the compiler."""
    net = _Net(32, 32, 16)
    x = net.input
    for _ in range(blocks):
        x = net.add(x, net.conv(net.conv(net.conv(x, 64), 64, 3, groups=64), 16))
    return net.classify(x)


def sparse_layers() -> Iterator[tuple[str, Graph]]:
    """Lone 3x3 convolutions with dilation 7 and stride 2, named by their sizes."""
    shapes = (32, 32, 32), (33, 16, 16), (40, 8, 8), (64, 16, 32), (33, 64, 0)
    for size, inputs, outputs in shapes:
        net = _Net(size, size, inputs)
        y = net.conv(net.input, outputs or inputs, 3, 2, 1 if outputs else inputs, dilation=7)
        yield f"{size}x{size}x{inputs}_{outputs or 'depthwise'}", net.b.finish({"y": y})


NETWORKS: tuple[Callable[[], Graph], ...] = (plain, fire, dense, pyramid, denoiser, waveform)
