"""How elements narrower than a byte lie in memory."""

import numpy as np
from numpy.typing import NDArray


def pack_bits(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """Return the low `bits` of each byte, side by side along the last axis, the first lowest."""
    flags = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(flags.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")
