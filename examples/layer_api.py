"""A framework's view: build quantised layers, ask what is supported, lower, compile and run."""

import numpy as np

import tosa_lower
from tosa_lower import Builder, Quantization
from tosa_lower.tosa.text import to_text

TARGET = "ethos-u55-128"
rng = np.random.default_rng(0)
KERNEL = rng.integers(-127, 128, (10, 3, 3, 3), np.int8)
KERNEL_SCALES = rng.uniform(0.002, 0.004, 10)
PIXELS, FEATURES = Quantization(1 / 255, -128), Quantization(0.01, -128)


def classifier(quantized: bool) -> tosa_lower.Graph:
    b = Builder()

    def rounded(x: tosa_lower.Tensor) -> tosa_lower.Tensor:
        return b.quantize(x, FEATURES) if quantized else x

    image = b.input("image", (1, 16, 16, 3), PIXELS if quantized else "float32")
    with b.named("features"):
        weights = b.weights(KERNEL, KERNEL_SCALES)
        features = rounded(b.relu(b.conv2d(image, weights, stride=2, padding="same")))
    with b.named("pool"):
        scores = rounded(b.reduce("mean", features, axes=(1, 2)))
    with b.named("label"):
        label = b.argmax(scores, axis=1)
    return b.finish({"scores": scores, "label": label})


def main() -> None:
    print("The float network on the NPU:", tosa_lower.supports(classifier(False), TARGET), sep="\n")
    graph = classifier(True)
    print("\nThe quantised one:", tosa_lower.supports(graph, TARGET))

    node, block = tosa_lower.layer_blocks(graph)[0]
    print(f"\nThe block of {node.sources[0]}:", to_text(block), sep="\n")

    image = {"image": rng.random((1, 16, 16, 3))}
    compiled = tosa_lower.compile(graph, TARGET)
    print("\nReference model:", tosa_lower.lower(graph).run(image)["label"])
    print(
        "Simulator:      ", compiled.run(image)["label"], f"in {compiled.sram_bytes} bytes of SRAM"
    )


if __name__ == "__main__":
    main()
