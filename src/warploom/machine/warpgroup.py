"""Warpgroups."""


class MatrixOperand: ...


class Product: ...
