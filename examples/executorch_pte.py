"""A PyTorch module to an ExecuTorch .pte, whose delegate then runs on the simulator.

pip install '.[executorch]'
python examples/executorch_pte.py [model.pte] [ethos-u55-128]
"""

import sys
from pathlib import Path

import numpy as np
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import tosa_lower.executorch
from tosa_lower.ethosu import sim
from tosa_lower.export import pte


def quantised(module, samples, spec):
    """ExecuTorch's own quantisation. Nothing here is particular to tosa-lower."""
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))
    exported = torch.export.export(module.eval(), (samples[0],))
    observed = prepare_pt2e(exported.module(check_guards=False), quantizer)
    for sample in samples:
        observed(sample)
    return convert_pt2e(observed)


def lowered(module, sample, spec):
    return to_edge_transform_and_lower(
        torch.export.export(module, (sample,)),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )


def main(path="model.pte", target="ethos-u55-128"):
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 1, 1), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(512, 10)),
    )
    samples = torch.randn(16, 1, 3, 32, 32)
    spec = EthosUCompileSpec(target)
    module = quantised(module, samples, spec)

    with tosa_lower.executorch.compiling(optimise="size") as delegates:
        edge = lowered(module, samples[0], spec)
    print(f"{delegates[0].sram_bytes:,} bytes of SRAM, about {delegates[0].cycles:,} cycles")

    # With int8 ports, the delegate is the whole program.
    entering, leaving = QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])
    Path(path).write_bytes(edge.transform([entering, leaving]).to_executorch().buffer)
    (in_scale, in_zero, *_), (out_scale, out_zero, *_) = (
        entering.quant_args[0],
        leaving.dequant_args[0],
    )

    (program,) = pte.delegates(Path(path).read_bytes(), path)
    image = torch.randn(1, 3, 32, 32)
    stored = np.clip(np.round(image.numpy() / in_scale) + in_zero, -128, 127).astype(np.int8)
    (scores,) = sim.run(program, [stored.reshape(program.inputs[0].port.shape)])
    wanted = np.round(module(image).numpy() / out_scale) + out_zero
    steps = int(np.abs(scores.ravel() - wanted.ravel()).max())
    print(f"{path}: the simulator is within {steps} step(s) of PyTorch's quantised module")
    return steps


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) > 2)
