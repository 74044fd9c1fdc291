"""The C descriptor of a tensor argument, through which programs give it another address.

To save a `from_dlpack` at each call, they cast what `__c_pointers__` gives to a pointer to 64-bit
words, and write the next tensor's address into the first.
"""

from __future__ import annotations

import ctypes

from ..cute.runtime import Tensor
from ..runtime import ArrayView

_UNUSED = -1


class _DescribedTensor(Tensor):
    """A tensor whose address is the first word of its descriptor."""

    _descriptor: ctypes.Array[ctypes.c_int64]

    @property
    def view(self) -> ArrayView:  # type: ignore[override]
        address, *sizes = self._descriptor
        if sizes.count(_UNUSED) != len(sizes):
            raise ValueError(
                "only the address in a tensor's C descriptor can be changed; "
                "call from_dlpack for another shape or other strides"
            )
        view: ArrayView = vars(self)["view"]
        if address != view.address:
            vars(self)["view"] = view = view._replace(address=address)
            self._update()  # The address may have another alignment.
        return view


def descriptor_of(tensor: Tensor) -> ctypes.Array[ctypes.c_int64]:
    """Return a tensor's descriptor, from which it reads its address from now on."""
    if "_descriptor" not in vars(tensor):
        words = [tensor.view.address, *[_UNUSED] * (2 * len(tensor.shape))]
        vars(tensor)["_descriptor"] = (ctypes.c_int64 * len(words))(*words)
        tensor.__class__ = _DescribedTensor
    return vars(tensor)["_descriptor"]  # type: ignore[no-any-return]
