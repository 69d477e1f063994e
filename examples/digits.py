"""Trains a digit classifier, quantises it, lowers it to TOSA and compiles it for an Ethos-U55.

    python examples/digits.py OUTPUT_FOLDER

The images are scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998).
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import tosa_lower

TARGET = "ethos-u55-128"


def train(images: np.ndarray, labels: np.ndarray) -> onnx.ModelProto:
    """Convolution, Relu, max pooling and a dense layer. The filters are principal components."""
    patches = sliding_window_view(images[:, 0], (3, 3), (1, 2)).reshape(-1, 6, 6, 9)
    components = PCA(8, random_state=0).fit(patches.reshape(-1, 9)).components_
    filters = np.concatenate([components, -components])
    maps = np.maximum(patches @ filters.T, 0).transpose(0, 3, 1, 2)
    features = maps.reshape(-1, 16, 3, 2, 3, 2).max(axis=(3, 5)).reshape(len(images), -1)
    dense = LogisticRegression(max_iter=1000).fit(features, labels)

    weights = {
        "filters": filters.reshape(16, 1, 3, 3),
        "dense": dense.coef_,
        "bias": dense.intercept_,
    }
    nodes = [
        helper.make_node("Conv", ["image", "filters"], ["edges"], "conv"),
        helper.make_node("Relu", ["edges"], ["positive"], "relu"),
        helper.make_node(
            "MaxPool", ["positive"], ["pooled"], "pool", kernel_shape=(2, 2), strides=(2, 2)
        ),
        helper.make_node("Flatten", ["pooled"], ["features"], "flatten"),
        helper.make_node("Gemm", ["features", "dense", "bias"], ["scores"], "dense", transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 1, 8, 8])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 10])],
        [
            numpy_helper.from_array(array.astype(np.float32), name)
            for name, array in weights.items()
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def main(folder: Path) -> None:
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    seen, unseen, seen_labels, labels = train_test_split(images, digits.target, random_state=0)
    model = train(seen, seen_labels)

    def report(what: str, scores: np.ndarray) -> None:
        print(f"{what:36}{np.mean(scores.argmax(axis=1) == labels):.1%} of {len(labels)} digits")

    batch = tosa_lower.lower(model, input_shapes={"image": unseen.shape})
    report("Float TOSA, reference model:", batch.run([unseen])["scores"])

    lowered = tosa_lower.lower(model, calibrate=seen[:200], target=TARGET)
    lowered.save(folder / "digits.tosa")
    onnx.save(lowered.calibration.model, folder / "digits.int8.onnx")
    on_tosa = np.concatenate([each["scores"] for each in lowered.run_each([x] for x in unseen)])
    report("int8 TOSA, reference model:", on_tosa)

    compiled = tosa_lower.compile(lowered, TARGET)
    compiled.save(folder / "digits.tflite")
    on_npu = np.concatenate([each["scores"] for each in compiled.run_each([x] for x in unseen)])
    report(f"{TARGET} stream, simulator:", on_npu)
    if not np.array_equal(on_npu, on_tosa):
        sys.exit("The command stream differs from the TOSA graph.")
    print(
        f"The stream equals the TOSA bit for bit. It takes {compiled.sram_bytes:,} bytes of SRAM, "
        f"{compiled.flash_bytes:,} of flash and an estimated {compiled.cycles:,} cycles.\n"
        f"The files are in {folder}."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
