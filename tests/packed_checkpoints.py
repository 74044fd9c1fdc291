"""Packs integers as the makers of checkpoints do, one field at a time."""

from typing import NamedTuple

import torch


class Drawn(NamedTuple):
    """Unsigned codes, (N, K), the zero points and scales of their groups, and each column's."""

    bits: int
    codes: torch.Tensor
    zeros: torch.Tensor
    scales: torch.Tensor
    groups: torch.Tensor

    def values(self):
        steps = self.codes - self.zeros[:, self.groups]
        return steps * self.scales[:, self.groups].double()


def drawn(bits, rows, columns, size, is_symmetric=False, is_reordered=False):
    groups = torch.arange(columns) // size
    shape = rows, int(groups[-1]) + 1
    zeros = torch.full(shape, 2 ** (bits - 1)) if is_symmetric else torch.randint(2**bits, shape)
    if not is_symmetric:
        zeros[1], zeros[2] = 0, 2**bits - 1
    scales = (torch.rand(shape) / 2**bits + 1e-3).half()
    groups = groups[torch.randperm(columns)] if is_reordered else groups
    return Drawn(bits, torch.randint(2**bits, (rows, columns)), zeros, scales, groups)


def words(fields, bits, places=None):
    """Return Int32s along the last mode. Field `at` of a word is its value number `places[at]`."""
    count = 32 // bits
    fields = torch.nn.functional.pad(fields, (0, -fields.shape[-1] % count))
    found = sum(fields[:, x::count] << (bits * at) for at, x in enumerate(places or range(count)))
    return found.to(torch.int32)


def gptq(layer, maker="v2"):
    bits, zeros = layer.bits, layer.zeros.T
    qzeros = words((zeros - 1) % 2**bits if maker == "v1" else zeros, bits)
    if maker == "v1 by words":
        qzeros -= {4: 0x11111111, 8: 0x01010101}[bits]
    size = int((layer.groups == 0).sum())
    config = {"quant_method": "gptq", "bits": bits, "group_size": size}
    config |= {"checkpoint_format": "gptq_v2"} if maker == "v2" else {}
    config |= {"meta": {"quantizer": ["gptqmodel:4.0"]}} if maker == "v1 by words" else {}
    tensors = {"qweight": words(layer.codes, bits).T.contiguous(), "qzeros": qzeros}
    return tensors | {"scales": layer.scales.T.contiguous(), "g_idx": layer.groups.int()}, config


def awq(layer):
    qweight, qzeros = [words(x.T, 4, [0, 2, 4, 6, 1, 3, 5, 7]) for x in (layer.codes, layer.zeros)]
    size = int((layer.groups == 0).sum())
    config = {"quant_method": "awq", "bits": 4, "group_size": size, "version": "GEMM"}
    return {"qweight": qweight, "qzeros": qzeros, "scales": layer.scales.T.contiguous()}, config


def compressed_config(format, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def compressed(layer):
    bits = layer.bits
    tensors = {"weight_packed": words(layer.codes, bits), "weight_scale": layer.scales}
    tensors["weight_shape"] = torch.tensor(layer.codes.shape)
    is_symmetric = bool((layer.zeros == 2 ** (bits - 1)).all())
    if not is_symmetric:
        tensors["weight_zero_point"] = words(layer.zeros.T, bits).T.contiguous()
    if (layer.groups.diff() < 0).any():
        tensors["weight_g_idx"] = layer.groups.int()
    size = int((layer.groups == 0).sum())
    weights = {"num_bits": bits, "symmetric": is_symmetric, "group_size": size}
    return tensors, compressed_config("pack-quantized", **weights)
