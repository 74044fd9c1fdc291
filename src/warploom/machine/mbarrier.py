"""The mbarrier."""


class Mbarrier: ...
