"""Models with subgraphs, functions and sequences, in ONNX's text form, with inputs to try."""

import numpy as np
import onnx.parser

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def parse(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return onnx.parser.parse_model(header + text)


FUNCTION = '<domain: "own", opset_import: ["": 21, "own": 1]>'

IF = parse("""
g (float[2, 3] x, bool c) => (float[2, 3] y, uint8[2, 3] z) {
    twice = Add(x, x)
    bytes = Cast<to = 2>(c)
    wide = Constant<value_ints = [2, 3]>()
    spread = Expand(bytes, wide)
    y, z = If(c) <
        then_branch = a () => (float[2, 3] p, uint8[2, 3] q) {
            p = Mul(twice, x)
            step = Constant<value_float = 0.03>()
            q = QuantizeLinear(p, step)
        },
        else_branch = b () => (float[2, 3] r, uint8[2, 3] s) {
            r = Identity(x)
            s = Identity(spread)
        }
    >
}""")
STATIC_IF = parse("""
g (float[2, 3] x) => (float[2, 3] y) {
    size = Size(x)
    six = Constant<value_int = 6>()
    c = Equal(size, six)
    y = If(c) <
        then_branch = a () => (float[2, 3] p) { p = Relu(x) },
        else_branch = b () => (float[2, 3] q) { q = RandomUniformLike(x) }
    >
}""")
WHILE = parse("""
g (float[2, 3] x, int64 n) => (float[2, 3] y, int64 last) <bool go = {1}, float cap = {90}> {
    y, last = Loop(n, go, x, n) <
        body = b (int64 i, bool c, float[2, 3] v, int64 j) => (bool d, float[2, 3] w, int64 k) {
            top = ReduceMax<keepdims = 0>(v)
            d = Less(top, cap)
            w = If(d) <
                then_branch = t () => (float[2, 3] p) { twice = Add(v, v) p = Add(twice, x) },
                else_branch = e () => (float[2, 3] q) { q = Neg(v) }
            >
            k = Identity(i)
        }
    >
}""")
_COUNTED = """
g (float[2, 3] x) => (float[2, 3] y %s) <int64 n = {%d}> {
    y %s = Loop(n, , x) <
        body = b (int64 i, bool c, float[2, 3] v) => (bool d, float[2, 3] w %s) {
            d = Identity(c)
            step = Cast<to = 1>(i)
            w = Add(v, step)
            row = ReduceSum<keepdims = 0>(w)
        }
    >
}"""
COLLECTING = parse(_COUNTED % (", float[4] rows", 4, ", rows", ", float row"))
LONG = parse(_COUNTED % ("", 300, "", ""))
SCAN = parse("""
g (float[2, 3] x) => (float[2] y, float[2, 3] z) <float[2] start = {1, 2}> {
    y, z = Scan(start, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[2] s, float[2] item) => (float[2] t, float[2] out) {
            t = Sub(item, s)
            out = Mul(t, t)
        }
    >
}""")
SEQUENCES = parse("""
g (float[2, 3] x) => (float[2, 3] y, int64 n) <int64 first = {0}, int64 last = {-1}> {
    columns = SplitToSequence<axis = 1, keepdims = 0>(x)
    end = SequenceAt(columns, last)
    longer = SequenceInsert(columns, end, first)
    moved = SequenceErase(longer)
    n = SequenceLength(longer)
    y = ConcatFromSequence<axis = 1, new_axis = 1>(moved)
}""")
FUNCTIONS = parse(f"""
g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) <float cap = {{2}}> {{
    [first] y = own.Outer<slope = 0.5>(x, cap)
    [second] z = own.Outer(x)
}}
{FUNCTION} Outer <slope: float = 0.25> (x, high) => (y) {{
    z = own.Inner<alpha: float = @slope>(x)
    y = Clip(z, , high)
}}
{FUNCTION} Inner <alpha> (z) => (x) {{ x = LeakyRelu<alpha: float = @alpha>(z) }}
""")

NESTED = {
    "then": (IF, [X, True]),
    "else": (IF, [X, False]),
    "static if": (STATIC_IF, [X]),
    "no iteration": (WHILE, [X, 0]),
    "until the trip count": (WHILE, [X, 2]),
    "until the condition": (WHILE, [X, 50]),
    "collecting": (COLLECTING, [X]),
    "long": (LONG, [X]),
    "scan": (SCAN, [X]),
    "sequences": (SEQUENCES, [X]),
    "functions": (FUNCTIONS, [X]),
}
