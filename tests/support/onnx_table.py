"""Operators with shapes, attributes and opsets that ONNX's own test data leaves out."""

from itertools import product

import ml_dtypes
import numpy as np

from support.onnx_rows import Case, byte, fed, flags, real, stored, whole

f32, u8, i8 = np.float32, np.uint8, np.int8
IMAGE, VOLUME = real(2, 4, 7, 6), real(2, 4, 5, 6, 4)
TIES = whole(3, 7, 4, low=-2, high=2, dtype="float32")


def weights(*shape):
    return stored(real(*shape, low=-0.6, high=0.6))


def microsoft(op, *operands, **attributes):
    return Case(op, *operands, domain="com.microsoft", **attributes)


CONVOLUTION = [
    Case("Conv", VOLUME, weights(3, 4, 2, 3, 2), weights(3), pads=[1, 0, 1, 0, 2, 1], opset=7),
    Case("Conv", VOLUME, weights(6, 2, 2, 2, 1), group=2, strides=[2, 1, 2], dilations=[3, 2, 1]),
    Case("Conv", VOLUME, real(4, 1, 3, 3, 3), group=4, auto_pad="SAME_LOWER", strides=[2, 2, 3]),
    Case("Conv", real(1, 2, 3, 4, 3, 4), weights(3, 2, 2, 2, 2, 2)),
    Case("ConvTranspose", VOLUME, weights(4, 3, 3, 2, 2), weights(3), strides=[2, 1, 2]),
    Case(
        "ConvTranspose",
        VOLUME,
        weights(4, 1, 2, 2, 2),
        group=2,
        strides=[3, 2, 1],
        pads=[2, 0, 0, 1, 1, 0],
        output_padding=[2, 1, 0],
        dilations=[2, 1, 1],
    ),
    Case(
        "ConvInteger",
        byte(1, 4, 6, 5, dtype=u8),
        stored(byte(6, 2, 3, 2, dtype=u8)),
        u8(7),
        u8(200),
        group=2,
        pads=[1, 1, 0, 1],
    ),
    Case(
        "ConvInteger",
        byte(1, 300, 4, 4, dtype=u8),
        stored(byte(2, 300, 3, 3, dtype=u8)),
        fed(251, u8),
        u8(3),
        pads=[1] * 4,
    ),
    Case(
        "MatMulInteger",
        byte(2, 3, 2000, dtype=u8),
        stored(byte(2000, 5, dtype=u8)),
        fed(255, u8),
        u8([1, 255, 0, 9, 77]),
    ),
    Case(
        "MatMulInteger", byte(2, 3, 900, dtype=u8), byte(2, 900, 5, dtype=u8), u8(250), fed(3, u8)
    ),
    Case("MatMulInteger", stored(byte(3, 40, dtype=u8)), byte(40, 5, dtype=u8), u8(9), u8(30)),
    Case("MatMulInteger", byte(3, 40), stored(byte(40, 5))),
    Case(
        "DeformConv",
        IMAGE,
        weights(6, 2, 2, 3),
        real(2, 24, 4, 4),
        weights(6),
        real(2, 12, 4, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        pads=[1, 1, 0, 1],
        dilations=[1, 2],
    ),
    Case(
        "Col2Im",
        real(2, 12, 16),
        [7, 6],
        [2, 3],
        strides=[2, 1],
        pads=[1, 1, 0, 1],
        dilations=[1, 2],
    ),
]

POOLING = [
    Case(
        "MaxPool",
        VOLUME,
        kernel_shape=[3, 2, 2],
        strides=[2, 2, 1],
        pads=[1, 0, 1, 1, 1, 0],
        ceil_mode=1,
    ),
    Case(
        "AveragePool",
        VOLUME,
        kernel_shape=[3, 2, 2],
        strides=[2, 2, 1],
        pads=[1, 0, 1, 1, 1, 0],
        opset=7,
    ),
    Case("AveragePool", VOLUME, kernel_shape=[2, 3, 2], pads=[1] * 6, count_include_pad=1),
    *(
        Case(
            "MaxPool",
            whole(2, 3, 7, 6, dtype="float32"),
            kernel_shape=[3, 2],
            strides=[2, 2],
            pads=[1, 1, 1, 0],
            storage_order=order,
            outputs=2,
        )
        for order in (0, 1)
    ),
    Case("MaxPool", VOLUME, kernel_shape=[2, 2, 2], dilations=[2, 1, 2], outputs=2),
    Case(
        "MaxUnpool",
        real(1, 2, 2, 2),
        fed([[[[0, 3], [9, 15]], [[17, 22], [28, 26]]]]),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    Case("LpPool", IMAGE, kernel_shape=[3, 3], p=3, strides=[3, 2], ceil_mode=1),
    Case("LpPool", real(1, 2, 9), kernel_shape=[2], pads=[1, 0], opset=11),
    Case("GlobalLpPool", IMAGE, p=1, opset=11),
]

_REDUCTIONS = ("L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Prod", "Max", "Mean")
REDUCTION = [
    *(
        Case(f"Reduce{name}", real(3, 4, 5, low=0.1), axes=[0, -1], keepdims=0, opset=11)
        for name in _REDUCTIONS
    ),
    *(Case(f"Reduce{name}", real(3, 4, low=0.1), opset=18) for name in _REDUCTIONS),
    Case("ReduceLogSumExp", real(3, 9, low=-500, high=500), [1]),
    Case("ReduceL1", whole(3, 4, dtype="int32"), [0]),
    Case("ReduceSumSquare", whole(3, 4), [1]),
    *(
        Case("CumSum", real(3, 11, 2), np.int32(-2), exclusive=e, reverse=r)
        for e, r in product((0, 1), repeat=2)
    ),
    Case("CumSum", whole(9), np.int64(0)),
    Case("CumProd", real(2, 7), np.int64(1), reverse=1, exclusive=1, opset=26),
    *(
        Case("TopK", TIES, [k], axis=1, largest=largest, outputs=2)
        for k, largest in product((1, 7), (0, 1))
    ),
    Case("TopK", TIES, k=2, outputs=2, opset=9),
    Case("TopK", fed([-np.inf, 1, -np.inf, np.inf], f32), [4], outputs=2),
    Case("TopK", fed([-(2**31), 5, -(2**31), 2**31 - 1], np.int32), [4], largest=0, outputs=2),
    Case("Det", real(2, 5, 5)),
    Case("Det", fed([[0, 1, 2], [0, 3, 4], [0, 5, 7]], f32)),
]

NORMALIZATION = [
    Case("LayerNormalization", IMAGE, weights(7, 6), weights(6), axis=2, outputs=3),
    Case(
        "LayerNormalization",
        real(3, 64, low=-300, high=300, dtype="float16"),
        stored(real(64, dtype="float16")),
    ),
    Case("RMSNormalization", IMAGE, weights(7, 6), axis=-2, opset=23),
    Case("SimplifiedLayerNormalization", IMAGE, weights(6), epsilon=0.1, opset=17),
    Case("InstanceNormalization", VOLUME, weights(4), weights(4), opset=7),
    Case("GroupNormalization", IMAGE, weights(4), weights(4), num_groups=2),
    Case("MeanVarianceNormalization", IMAGE, axes=[1, 3], opset=13),
    *(Case("LpNormalization", IMAGE, axis=1, p=p, opset=11) for p in (1, 2)),
    Case("LRN", IMAGE, size=3, alpha=0.7, beta=0.6, bias=1.5, opset=7),
    *(
        Case(op, real(2, 3, 4, low=-200, high=200), axis=1, opset=opset)
        for op, opset in product(("Softmax", "LogSoftmax", "Hardmax"), (7, 13))
    ),
    Case(
        "SoftmaxCrossEntropyLoss",
        real(3, 5, 2),
        whole(3, 2, low=0, high=4),
        real(5, low=0.1),
        ignore_index=2,
        outputs=2,
    ),
    Case(
        "NegativeLogLikelihoodLoss", real(6, 5), whole(6, low=0, high=4), reduction="sum", opset=13
    ),
]

ARITHMETIC = [
    *(
        Case("Mod", whole(40, low=-99, high=99, dtype=t), fed([7, -7, 1, -3] * 10, t), fmod=fmod)
        for t, fmod in product(("int8", "int64"), (0, 1))
    ),
    Case(
        "Mod",
        fed(np.arange(-300, 300) * 0.1, f32),
        fed([[0.1], [-0.3], [41], [np.inf]], f32),
        fmod=1,
    ),
    Case("Mod", real(50, low=-1e6, high=1e6), f32(6.2831855), fmod=1),
    *(
        Case("BitShift", byte(20, dtype=u8), whole(20, low=0, high=7, dtype=u8), direction=side)
        for side in ("LEFT", "RIGHT")
    ),
    *(
        Case(f"Bitwise{name}", byte(3, 4, dtype="int16"), byte(4, dtype="int16"))
        for name in ("And", "Or", "Xor")
    ),
    Case("BitwiseNot", byte(9, dtype=u8)),
    Case("Sign", whole(9, dtype="int32")),
    Case("Sign", whole(20, low=0, high=200, dtype=u8)),
    Case("Mean", real(3, 1), real(4), real(2, 3, 4), opset=8),
    Case("Pow", real(5, low=0.1, dtype="float16"), f32(1.7)),
    Case("CastLike", real(9, low=-99, high=99), np.int32(0)),
    Case("IsInf", fed([1, np.inf, -np.inf, np.nan], f32), detect_positive=0),
    Case("DynamicQuantizeLinear", whole(999, low=-1020, high=1020, dtype="float32"), outputs=3),
    Case("DynamicQuantizeLinear", real(9, low=1), outputs=3),
    Case("DynamicQuantizeLinear", fed([0, 0], f32), outputs=3),
    Case("QuantizeLinear", real(4, 3), fed(0.02, f32), fed(9, u8)),
    Case(
        "QuantizeLinear",
        real(4, 5),
        stored(real(4, 3, low=0.02, high=0.1)),
        stored(whole(4, 3, dtype=i8)),
        block_size=2,
    ),
    Case("DequantizeLinear", byte(4, 3), real(3, low=0.1), byte(3)),
    Case("DequantizeLinear", byte(4, 5), stored(real(2, 5, low=0.1)), block_size=2, axis=0),
]

_EQUATIONS = {
    "bhid,bhjd->bhij": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,...jk": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "iij->ji": [(3, 3, 2)],
    "ii": [(4, 4)],
    "ba": [(2, 3)],
    "i , j -> ij": [(3,), (4,)],
    "abc,cd->d": [(2, 3, 4), (4, 5)],
    "ij,ij->i": [(3, 4), (3, 4)],
    "a...b->b...": [(2, 3, 1, 4)],
}
EINSUM = [
    Case("Einsum", *(real(*shape) for shape in shapes), equation=equation)
    for equation, shapes in _EQUATIONS.items()
]

_REPEATED = [[0, -1, 0], [3, 1, 0], [0, 1, -4]]
INDEXING = [
    Case("GatherElements", real(3, 5, 4), whole(2, 7, 3, low=-5, high=4), axis=1, opset=11),
    Case("GatherElements", flags(3, 5), stored(whole(3, 2, low=-5, high=4)), axis=-1),
    Case("GatherND", real(2, 4, 4, 3), whole(2, 5, 2, low=-4, high=3), batch_dims=1),
    Case("GatherND", whole(4, 4), stored(whole(3, 1, 1, low=-4, high=3)), opset=11),
    *(
        Case("ScatterElements", real(4, 3), indices, real(3, 3), reduction=how)
        for indices, how in product(
            (_REPEATED, fed(_REPEATED)), ("none", "add", "mul", "max", "min")
        )
    ),
    Case("ScatterElements", whole(4, 3), fed(_REPEATED), whole(3, 3), reduction="max"),
    Case("ScatterElements", flags(900), fed(np.arange(0, 900, 7) - 450), flags(129)),
    Case("Scatter", real(3, 4), fed([[1, 0], [2, 3]]), real(2, 2), axis=1, opset=9),
    Case(
        "ScatterND",
        real(30, 20, 2),
        fed(
            [[row, -row % 7] for row in range(30)]
            + [[row % 30, 10 + row // 30] for row in range(200)]
        ),
        real(230, 2),
    ),
    Case("ScatterND", real(4, 3), [[[1], [1]], [[-1], [0]]], real(2, 2, 3), reduction="add"),
    Case(
        "TensorScatter", real(2, 3, 5, 2), real(2, 3, 2, 2), fed([4, 1]), mode="circular", opset=24
    ),
    Case("OneHot", whole(3, 4, low=-7, high=7), np.int64(5), f32([-1, 3]), axis=1, opset=11),
    Case("ReverseSequence", real(3, 5, 2), fed([5, 1, 3]), batch_axis=0, time_axis=1),
    Case("ReverseSequence", real(5, 3), [2, 5, 4]),
    *(Case("DepthToSpace", real(2, 18, 2, 4), blocksize=3, mode=mode) for mode in ("DCR", "CRD")),
    Case("SpaceToDepth", real(2, 2, 6, 9), blocksize=3, opset=7),
    Case("Trilu", real(2, 4, 5), fed(-1), upper=0),
    Case("EyeLike", real(3, 5), k=1, dtype=6),
    Case("CenterCropPad", real(5, 4, 3), [2, 7], axes=[0, -2]),
    Case("Pad", IMAGE, [0, 0, 2, -1, 0, 0, 1, 3], mode="edge"),
    Case("Range", f32(1), f32(-0.35), f32(-0.25)),
    Case("Size", IMAGE),
]

_CONVENTIONS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
)
SAMPLING = [
    *(
        Case(
            "Resize",
            IMAGE,
            None,
            f32([1, 1, 1.7, 0.6]),
            mode=mode,
            coordinate_transformation_mode=convention,
            opset=18 if convention == "align_corners" else 19,
        )
        for mode, convention in product(("nearest", "linear", "cubic"), _CONVENTIONS)
    ),
    *(
        Case(
            "Resize",
            IMAGE,
            None,
            None,
            [3, 11],
            axes=[2, 3],
            mode=mode,
            antialias=1,
            exclude_outside=1,
        )
        for mode in ("linear", "cubic")
    ),
    Case(
        "Resize",
        IMAGE,
        None,
        None,
        [2, 4, 9, 13],
        mode="cubic",
        cubic_coeff_a=-0.5,
        exclude_outside=1,
        opset=13,
    ),
    Case("Resize", IMAGE, None, None, [10, 4], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    Case(
        "Resize",
        IMAGE,
        f32([0, 0, -0.2, 0.1, 1, 1, 0.9, 1.3]),
        None,
        [2, 4, 5, 8],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=9.0,
    ),
    Case("Resize", VOLUME, None, f32([1, 1, 2, 0.5, 1.5]), mode="linear"),
    Case("Resize", IMAGE, f32([1, 1, 0.6, 2.5]), opset=10),
    Case("Upsample", IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear", opset=7),
    *(
        Case(
            "GridSample",
            IMAGE,
            real(2, 5, 9, 2, low=-3.5, high=3.5),
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
            opset=20,
        )
        for mode, padding, aligned in product(
            ("nearest", "linear", "cubic"), ("zeros", "border", "reflection"), (0, 1)
        )
    ),
    Case("GridSample", VOLUME, real(2, 3, 2, 4, 3), opset=20),
    Case("GridSample", IMAGE, real(2, 3, 4, 2), mode="bilinear", opset=16),
    Case("AffineGrid", real(2, 2, 3), [2, 3, 4, 5], opset=20),
    *(
        Case(
            "RoiAlign",
            IMAGE,
            fed([[-3, -4, 5, 4], [2, 3, 2.5, 19], [1, 0, 11, 9]], f32),
            fed([1, 0, 1]),
            output_height=3,
            output_width=2,
            sampling_ratio=2,
            spatial_scale=0.7,
            mode=mode,
            opset=opset,
        )
        for mode, opset in product(("avg", "max"), (10, 16))
    ),
]

SPECTRAL = [
    Case("DFT", real(2, 7, 3, 2), np.int64(10), axis=1, inverse=1, opset=17),
    Case("DFT", real(2, 3, 9, 1), np.int64(6), onesided=1, opset=20),
    Case("DFT", real(2, 4, 2), np.int64(7), inverse=1, onesided=1, opset=20),
    Case("STFT", real(2, 50, 1), np.int64(7), real(12), opset=17),
    Case(
        "MelWeightMatrix",
        np.int64(20),
        np.int64(128),
        np.int64(16000),
        f32(60),
        f32(7000),
        opset=17,
    ),
    *(
        Case(f"{name}Window", np.int64(11), periodic=0, opset=17)
        for name in ("Hann", "Hamming", "Blackman")
    ),
]


def _recurrent(op, gates, directions=1, lengths=None, extra=(), **attributes):
    matrices = (weights(directions, gates * 3, size) for size in (4, 3))
    operands = (
        real(5, 2, 4),
        *matrices,
        weights(directions, gates * 6),
        lengths,
        real(directions, 2, 3),
        *extra,
    )
    return Case(op, *operands, hidden_size=3, outputs=2 + (op == "LSTM"), **attributes)


RECURRENT = [
    _recurrent("RNN", 1, direction="reverse", activations=["Relu"], opset=7),
    _recurrent(
        "RNN",
        1,
        2,
        fed([3, 5], np.int32),
        direction="bidirectional",
        activations=["LeakyRelu", "ScaledTanh"],
        activation_alpha=[0.3, 1.5],
        activation_beta=[0.7, 0.7],
    ),
    _recurrent("GRU", 3, linear_before_reset=1, clip=0.4),
    _recurrent("GRU", 3, 2, np.int32([2, 4]), direction="bidirectional", opset=7),
    _recurrent(
        "LSTM",
        4,
        2,
        fed([0, 4], np.int32),
        [real(2, 2, 3), weights(2, 9)],
        direction="bidirectional",
    ),
    _recurrent("LSTM", 4, input_forget=1, clip=0.5, opset=7),
    _recurrent(
        "LSTM",
        4,
        activations=["HardSigmoid", "Softsign", "Affine"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 0.1],
    ),
]

_Q, _K, _PAST = real(2, 4, 3, 8), real(2, 2, 5, 8), real(2, 2, 2, 8)
_ROWS = real(2, 3, 8)
ATTENTION = [
    Case("Attention", _Q, _K, _K, is_causal=1, scale=0.7, opset=23),
    Case("Attention", _Q, _K, _K, flags(2, 1, 3, 5), opset=23),
    Case(
        "Attention",
        _Q,
        _K,
        _K,
        fed([[False] * 5, [True] * 5, [True, False] * 2 + [True]]),
        opset=23,
    ),
    Case("Attention", _Q, _K, _K, real(3, 7), _PAST, _PAST, is_causal=1, outputs=3, opset=23),
    Case("Attention", _Q, _K, _K, None, None, None, fed([2, 4]), opset=24),
    Case("Attention", _Q, _K, _K, softcap=1.5, opset=23),
    Case("Attention", _ROWS, real(2, 5, 4), real(2, 5, 6), q_num_heads=4, kv_num_heads=2, opset=23),
    Case(
        "RotaryEmbedding",
        _Q,
        real(9, 2),
        real(9, 2),
        whole(2, 3, low=0, high=8),
        interleaved=1,
        rotary_embedding_dim=4,
        opset=23,
    ),
    Case("RotaryEmbedding", _ROWS, real(2, 3, 2), real(2, 3, 2), num_heads=2, opset=23),
    microsoft("RotaryEmbedding", _ROWS, fed([4]), real(9, 2), real(9, 2)),
    microsoft(
        "MultiHeadAttention",
        _ROWS,
        real(2, 5, 8),
        real(2, 5, 4),
        weights(20),
        fed([2, 5], np.int32),
        real(1, 2, 3, 5),
        num_heads=2,
    ),
    microsoft(
        "MultiHeadAttention",
        _ROWS,
        _ROWS,
        _ROWS,
        None,
        None,
        None,
        real(2, 2, 2, 4),
        real(2, 2, 2, 4),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    microsoft(
        "Attention",
        _ROWS,
        weights(8, 24),
        weights(24),
        fed([[1, 1, 0], [0, 1, 1]], np.int32),
        num_heads=2,
    ),
    microsoft(
        "Attention",
        _ROWS,
        weights(8, 24),
        weights(24),
        None,
        real(2, 2, 2, 4, 4),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
]

_NARROW = stored(whole(8, 5, low=-60, high=60, dtype=i8))
_SCALES = stored(real(5, low=0.01, high=0.1))
MICROSOFT = [
    *(microsoft(op, _ROWS) for op in ("Gelu", "QuickGelu")),
    *(microsoft(op, _ROWS, weights(8)) for op in ("BiasGelu", "FastGelu")),
    microsoft(
        "FusedConv",
        IMAGE,
        weights(3, 4, 1, 1),
        weights(3),
        real(2, 3, 7, 6),
        activation="Clip",
        activation_params=[-0.5, 1.0],
    ),
    microsoft(
        "FusedConv",
        IMAGE,
        weights(3, 4, 3, 3),
        strides=[2, 2],
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    microsoft(
        "FusedGemm",
        real(3, 4),
        weights(5, 4),
        weights(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    microsoft(
        "FusedMatMul",
        real(4, 2, 3),
        real(5, 2, 4),
        alpha=0.5,
        transA=1,
        transB=1,
        transBatchA=1,
        transBatchB=1,
    ),
    microsoft(
        "SkipLayerNormalization", _ROWS, _ROWS, weights(8), weights(8), weights(8), epsilon=1e-3
    ),
    microsoft("SkipSimplifiedLayerNormalization", _ROWS, _ROWS, weights(8), weights(8)),
    microsoft(
        "EmbedLayerNormalization",
        whole(2, 3, low=0, high=9, dtype="int32"),
        whole(2, 3, low=0, high=1, dtype="int32"),
        weights(10, 8),
        weights(5, 8),
        weights(2, 8),
        weights(8),
        weights(8),
        fed([[1, 1, 0], [1, 0, 0]], np.int32),
        outputs=3,
    ),
    microsoft("DynamicQuantizeMatMul", _ROWS, _NARROW, _SCALES, i8([1, 0, -3, 2, 9]), weights(5)),
    microsoft("MatMulIntegerToFloat", byte(3, 8, dtype=u8), _NARROW, f32(0.1), _SCALES, u8(99)),
    microsoft(
        "DynamicQuantizeLSTM",
        real(4, 1, 3),
        stored(byte(1, 3, 8, dtype=u8)),
        stored(byte(1, 2, 8, dtype=u8)),
        weights(1, 16),
        None,
        None,
        None,
        None,
        f32([0.004]),
        u8([120]),
        f32([0.005]),
        u8([131]),
        hidden_size=2,
    ),
    microsoft(
        "MatMulNBits",
        real(2, 40),
        stored(byte(5, 3, 8, dtype=u8)),
        weights(15),
        stored(byte(10, dtype=u8)),
        K=40,
        N=5,
        block_size=16,
    ),
    microsoft(
        "MatMulNBits",
        real(2, 32),
        stored(byte(5, 2, 16, dtype=u8)),
        weights(5, 2),
        None,
        None,
        weights(5),
        K=32,
        N=5,
        block_size=16,
        bits=8,
    ),
    microsoft(
        "GatherBlockQuantized",
        stored(whole(6, 32, low=-8, high=7, dtype=ml_dtypes.int4)),
        whole(3, low=-6, high=5),
        weights(6, 2),
        block_size=16,
    ),
    microsoft(
        "GatherBlockQuantized",
        stored(byte(6, 16, dtype=u8)),
        whole(3, low=0, high=5),
        weights(6, 2),
        block_size=16,
    ),
    microsoft("NhwcMaxPool", byte(1, 5, 6, 3), kernel_shape=[2, 3], strides=[2, 1]),
]

CASES = [
    *CONVOLUTION,
    *POOLING,
    *REDUCTION,
    *NORMALIZATION,
    *ARITHMETIC,
    *EINSUM,
    *INDEXING,
    *SAMPLING,
    *SPECTRAL,
    *RECURRENT,
    *ATTENTION,
    *MICROSOFT,
]
