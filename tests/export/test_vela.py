import re

import numpy as np
import pytest

import tosa_lower
from support.npu_blocks import INT8, Blocks
from support.onnx_models import Net, assert_close, run_onnxruntime
from support.onnx_regions import data
from tosa_lower.base.ports import Port
from tosa_lower.errors import Error, Refused
from tosa_lower.ethosu import sim
from tosa_lower.ethosu.hw.system import load_target
from tosa_lower.pipeline.vela_backend import compile_with_vela
from tosa_lower.tosa.builder import BlockBuilder
from tosa_lower.tosa.ir import DType
from tosa_lower.tosa.writer import serialize

U55 = load_target("ethos-u55-128")
SHAPE = (1, 4, 5, 3)
WINDOWS_INI = """\ufeff; für Windows
[System_Config.Board]
  core_clock=100e6 ; slow
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale={flash} # relative to the core
[Memory_Mode.Shared]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0""".replace("\n", "\r\n")


def graph(builder, *outputs):
    for index, value in enumerate(outputs):
        value.name = f"y{len(outputs) - index}"
    inputs, results = (
        [Port(f"our {value.name}", value.shape, value.dtype.numpy.name, 0.5, 1) for value in values]
        for values in (builder.inputs, outputs)
    )
    return serialize(builder.finish(*outputs)), inputs, results


def branches():
    """Ports of one size, declared in another order than their names or their first use."""
    builder = BlockBuilder()
    z, _, a = (builder.input(name, SHAPE, DType.INT8) for name in ("z", "unused", "a"))
    first = builder.clamp(a, -3, 9)
    return graph(builder, builder.clamp(z, 0, 50), first)


def convolutions():
    """Feature maps of 128 KiB between a small input and output, so that cascading pays."""
    builder, rng = BlockBuilder(), np.random.default_rng(0)
    x = builder.input("x", (1, 64, 64, 1), DType.INT8)
    for depth in (32, 32, 1):
        weights = builder.constant(rng.integers(-99, 99, (depth, 3, 3, x.shape[3])), DType.INT8)
        bias, zero = builder.constant([0] * depth, DType.INT32), builder.constant(0, DType.INT8)
        window = {"pad": (1,) * 4, "stride": (1, 1), "dilation": (1, 1), "acc_type": DType.INT32}
        operands = [x, weights, bias, zero, zero]
        total = builder.op("CONV2D", operands, (1, 64, 64, depth), DType.INT32, **window)
        x = builder.rescale(total, 2**30, 40, DType.INT8)
    return graph(builder, x)


@pytest.mark.parametrize(
    ("name", "product"), [("ethos-u55-32", 0), ("ethos-u65-512", 1), ("ethos-u85-256", 2)]
)
def test_each_family_gets_a_program_with_our_ports(name, product, capfd):
    tosa, inputs, outputs = branches()
    result = compile_with_vela(tosa, inputs, outputs, load_target(name))
    program = result.program
    assert [each.port for each in (*program.inputs, *program.outputs)] == inputs + outputs
    assert len({each.offset for each in program.inputs}) == 3
    assert program.stream.payload[11] >> 4 == product
    assert result.sram_bytes == (program.fast_bytes if product else program.arena_bytes)
    assert result.cycles > 0
    assert capfd.readouterr() == ("", "")


def test_each_port_lies_where_the_commands_use_it():
    program = compile_with_vela(*branches(), U55).program
    z, unused, a = np.random.default_rng(0).integers(-128, 128, (3, *SHAPE), np.int8)
    first, second = sim.run(program, [z, unused, a])
    assert np.array_equal(first, z.clip(0, 50))
    assert np.array_equal(second, a.clip(-3, 9))


def test_the_sram_limit_is_hard():
    with pytest.raises(Refused, match="a limit of 1,000") as refusal:
        compile_with_vela(*convolutions(), U55, sram=1000)
    least = int(re.search(r"need of (\S+)", str(refusal.value))[1].replace(",", ""))
    assert compile_with_vela(*convolutions(), U55, sram=least).sram_bytes <= least
    assert compile_with_vela(*convolutions(), U55, "size").sram_bytes < 64 * 64 * 32
    assert compile_with_vela(*convolutions(), U55).sram_bytes > 64 * 64 * 32


def test_an_ini_saved_on_windows_takes_effect(tmp_path):
    def cycles(flash):
        (tmp_path / "board.cfg").write_bytes(WINDOWS_INI.format(flash=flash).encode())
        target = load_target("ethos-u55-128", [tmp_path / "board.cfg"], "Board", "Shared")
        return compile_with_vela(*convolutions(), target).cycles

    assert cycles(0.001) > cycles(1.0)


def test_vela_sees_the_settings_as_we_read_them(tmp_path):
    """A file that inherits from a later one, in the wrong case, against an override."""
    slow = "OffChipFlash_clock_scale=0.001"
    arm = "System_Config.Ethos_U55_High_End_Embedded"
    (tmp_path / "child.ini").write_text(f"[System_Config.B]\ninherit={arm}\n{slow.lower()}")
    (tmp_path / "override.ini").write_text(f"[{arm}]\n{slow}\naxi0_port=SRAM")
    targets = [
        load_target(U55.name, [tmp_path / "child.ini", "Arm/vela.ini"], "B"),
        load_target(U55.name, ["Arm/vela.ini", tmp_path / "override.ini"]),
        U55,
    ]
    child, override, plain = (compile_with_vela(*convolutions(), each).cycles for each in targets)
    assert min(child, override) > 2 * plain


def test_an_operator_that_vela_lacks_is_named_without_a_traceback():
    builder = BlockBuilder()
    x = builder.input("x", SHAPE, DType.INT32)
    with pytest.raises(Refused, match="Greater") as refusal:
        compile_with_vela(*graph(builder, builder.binary("GREATER", x, 5)), U55)
    assert "Traceback" not in str(refusal.value)


def test_a_graph_that_vela_cannot_read_is_refused():
    tosa, inputs, outputs = branches()
    with pytest.raises(Refused, match="Vela must compile"):
        compile_with_vela(tosa[:200], inputs, outputs, U55)


def average_into_concat(g):
    pooled = g.pool("AVG_POOL2D", g.variable((1, 12, 12, 8)), (9, 9), pad=(4,) * 4)
    return g.concat([pooled, g.variable(pooled.shape)], 3)


def tables_around_a_transpose(g):
    x = g.table(g.variable((1, 6, 5, 8)), g.numbers(256, INT8))
    return g.table(g.transpose(x, (0, 3, 1, 2)), g.numbers(256, INT8))


U85_FAULTS = {
    "average into concat": average_into_concat,
    "two tables": tables_around_a_transpose,
    "phase of padding": lambda g: g.layer(
        g.variable((1, 3, 3, 4)), 8, (3, 3), dilation=(4, 4), pad=(4, 5, 4, 5)
    ),
}


@pytest.mark.parametrize("name", U85_FAULTS)
def test_what_vela_gets_wrong_on_the_u85_is_refused(name):
    g = Blocks()
    with pytest.raises(Error, match=r"Vela's program (is illegal|gets \d+ of)"):
        tosa_lower.compile(
            serialize(g.finish(U85_FAULTS[name](g))), "ethos-u85-256", backend="vela"
        )


def test_a_u85_program_runs_on_the_simulator():
    compiled = tosa_lower.compile(convolutions()[0], "ethos-u85-128", backend="vela")
    x = np.random.default_rng(0).integers(-128, 128, (1, 64, 64, 1), np.int8)
    (found,), (wanted,) = compiled.run([x]).values(), compiled.lowered.run([x]).values()
    assert wanted.any() and np.array_equal(found, wanted)


@pytest.mark.parametrize("length", [48, 768])
def test_vela_takes_our_layer_normalisation(length):
    net = Net(17)
    y = net.op("LayerNormalization", data(net, 6, length), np.ones(length, np.float32))
    model = net.model(net.q(y, 0.03))
    (got,) = tosa_lower.compile(model, U55.name, backend="vela").run(net.feeds).values()
    assert_close(got, run_onnxruntime(model, net.feeds)[0], steps=1)
