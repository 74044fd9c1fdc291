"""Compares kernels by the instructions with which they move data, multiply and synchronise."""

import re

_INSTRUCTION = re.compile(
    r"\b(?:wgmma|mbarrier|cp\.async|bar|barrier|fence|elect|mapa|stmatrix|setmaxnreg)"
    r"\.[\w.:]+(?: \d+;)?"
)
_ROLLED_LOOP = re.compile(
    r'^(\$\w+):\n\s*\.pragma "nounroll";(.*?)bra(?:\.uni)?\s+\1;', re.M | re.S
)


def protocol(ptx):
    """Return those of each mainloop in order, and all of them sorted.

    The compiler is free to put the warps' branches in any order.
    """
    loops = [_INSTRUCTION.findall(body) for _, body in _ROLLED_LOOP.findall(ptx)]
    return sorted(loops), sorted(_INSTRUCTION.findall(ptx))
