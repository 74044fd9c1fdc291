"""The modifiers of instructions. Each may also be given as its name, in lower case."""

from enum import Enum


class MemScope(Enum):
    """The threads for which an operation orders memory."""

    CTA = "cta"
    CLUSTER = "cluster"


class Proxy(Enum):
    """The other way of accessing memory that `fence_proxy` orders with the ordinary one."""

    ALIAS = "alias"
    ASYNC = "async"
    ASYNC_GLOBAL = "async.global"
    ASYNC_SHARED = "async.shared"


class CTAGroup(Enum):
    """Whether an instruction is for one block, or for one of Blackwell's pairs."""

    CTA_1 = "cta_1"
    CTA_2 = "cta_2"
