"""Asynchronous copies."""


class Groups: ...
