"""ExecuTorch's files, written without ExecuTorch from the arrays of a raw `.npz`."""

import struct

import flatbuffers


def blob(arrays, **more_blocks):
    def ports(side):
        columns = (arrays[f"{side}_{key}"][0] for key in ("elem_size", "offset", "region"))
        return struct.pack("<10i", 1, *arrays[f"{side}_shape"][0], *columns)

    blocks = {
        "vela_bin_stream": b"",
        "cmd_data": arrays["cmd_data"].tobytes(),
        "weight_data": arrays["weight_data"].tobytes(),
        "scratch_size": struct.pack("<I", arrays["scratch_shape"][0]),
        "inputs": ports("input"),
        "outputs": ports("output"),
        **more_blocks,
        "vela_end_stream": b"",
    }
    return b"".join(
        struct.pack("<16sI12x", name.encode(), len(data)) + data + bytes(-len(data) % 16)
        for name, data in blocks.items()
    )


def pte_file(*blobs):
    b = flatbuffers.Builder()

    def table(children, **numbers):
        b.StartObject(8)
        for slot, child in children.items():
            b.PrependUOffsetTRelativeSlot(slot, child, 0)
        for index in numbers.values():
            b.PrependUint32Slot(1, index, 0)
        return b.EndObject()

    def vector(tables):
        b.StartVector(4, len(tables), 4)
        for each in reversed(tables):
            b.PrependUOffsetTRelative(each)
        return b.EndVector()

    name = b.CreateString("EthosUBackend")
    delegates = vector([table({0: name, 1: table({}, index=at)}) for at in range(len(blobs))])
    inline = vector([table({0: b.CreateByteVector(each)}) for each in blobs])
    b.Finish(table({1: vector([table({7: delegates})]), 3: inline}), b"ET12")
    return bytes(b.Output())
