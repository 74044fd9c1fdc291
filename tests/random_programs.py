"""Seeded programs of arithmetic, nested control flow and mutated objects.

Every stored number is reduced modulo a small prime, so that none overflows and plain Python
gives the expected result.
"""

import random

PRELUDE = """\
import warploom
from warploom import cute

total = 0


class Counter:
    step = 1

    def __init__(self, value):
        self.value = value
        self.history = [0, 0]

    @jit
    def bump(self, amount):
        if amount % 3 == 0:
            return self.value
        self.history[0], self.history[1] = self.history[1], self.value
        self.value = (self.value + amount * self.step) % 101
        if self.value > 50:
            self.step = -self.step
        return amount

    def clone(self):
        return Counter(self.value)


def add_to_total(amount):
    global total
    total = (total + amount) % 103
    return total


@jit
def first_multiple(start, divisor):
    for candidate in range(start % 20, 20):
        if candidate % divisor == 0:
            return candidate
    return -1


@jit
def program(x, y):
    global total
    total = 0
    a, b, c = x, 2, y
    one, two = Counter(1), Counter(y % 7)
    alias, own = one, Counter(3)
    pair, table = (0, x), {"k": 5, "items": [1, two]}

    def add_to_c(amount):
        nonlocal c
        c = (c + amount) % 97
        return c

"""
STATE = (
    "a, b, c, one.value, one.step, *one.history, two.value, *two.history, own.value, *pair, "
    'table["k"], table["items"][0], total'
)
RESULT_COUNT = 16
_PLACES = [
    "a", "b", "c", "one.value", "alias.value", "two.history[1]", 'table["k"]', 'table["items"][0]',
    'table["items"][1].value', "own.value",
]  # fmt: skip


def generate(seed):
    """Return the source of a module. It expects `jit` among its globals."""
    writer = _Writer(random.Random(seed))
    lines = writer.block(depth=4, count=6)
    return PRELUDE + "".join(f"    {line}\n" for line in [*lines, f"return {STATE}"])


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.counters = []
        self.loops = 0

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def atom(self):
        names = [*_PLACES, *self.counters, "x", "y", "pair[0]", "total"]
        return (
            self.rng.choice(names) if self.rng.random() < 0.75 else f"({self.rng.randint(-9, 9)})"
        )

    def call(self):
        return self.rng.choice(["alias.bump", "two.bump", "add_to_c", "add_to_total"])

    def number(self, depth=2):
        if depth == 0:
            return self.atom()
        rng, inner = self.rng, lambda: self.number(depth - 1)
        return self.pick(
            self.atom,
            lambda: f"({inner()} {rng.choice('+-&|^')} {inner()})",
            lambda: f"({self.atom()} * {self.atom()})",
            lambda: f"({inner()} {rng.choice(['//', '%'])} {rng.choice([-4, -3, 2, 3, 8])})",
            lambda: f"({inner()} {rng.choice(['//', '%'])} ({self.atom()} | 1))",
            lambda: f"({self.atom()} {rng.choice(['<<', '>>'])} ({self.atom()} & 3))",
            lambda: f"{rng.choice(['min', 'max'])}({inner()}, {inner()})",
            lambda: f"{rng.choice(['abs', '-', '~'])}({inner()})",
            lambda: f"({inner()} if {self.test(depth - 1)} else {inner()})",
            lambda: f"({inner()} {rng.choice(['and', 'or'])} {inner()})",
            lambda: f"{self.call()}({inner()})",
            lambda: f"first_multiple({inner()}, {rng.randint(5, 30)})",
        )

    def test(self, depth=1):
        rng = self.rng

        def link():
            return f"{rng.choice(['<', '<=', '>', '>=', '==', '!='])} {self.number(depth)}"

        def simple():
            return f"{self.number(depth)} {link()}"

        return self.pick(
            simple,
            simple,
            lambda: f"{simple()} {link()}",
            lambda: f"({simple()} {rng.choice(['and', 'or', 'and not'])} {simple()})",
            lambda: f"{self.number(depth)} % 4 in (0, 3)",
            lambda: f"{rng.choice(['any', 'all'])}({self.call()}(v) > 2 for v in (a, b, x))",
        )

    def block(self, depth, count):
        return [line for _ in range(count) for line in self.statement(depth)]

    def nested(self, heading, depth):
        body = self.block(depth - 1, self.rng.randint(1, 3))
        return [heading, *(f"    {line}" for line in body)]

    def statement(self, depth):
        rng = self.rng
        if depth == 0 or rng.random() < 0.45:
            jumps = [f"return {STATE}", *(["break", "continue"] * 3 if self.counters else [])]
            return self.pick(
                lambda: [f"{rng.choice(_PLACES)} = {self.number()} % 89 - 20"],
                lambda: [f"{rng.choice(_PLACES)} = {self.number()} % 89 - 20"],
                lambda: [f"{rng.choice(_PLACES)} = {rng.randint(0, 3)}"],
                lambda: [f"pair = (pair[1], {self.number(1)} % 50)"],
                lambda: ["a, b = b, a"],
                lambda: ["own = own.clone()"],
                lambda: [f"{rng.choice(['one', 'own'])}.bump({self.number(1)})"],
                lambda: [f"if {self.test()}:", f"    {rng.choice(jumps)}"],
            )
        return self.pick(lambda: self.branch(depth), lambda: self.loop(depth))

    def branch(self, depth):
        lines = self.nested(f"if {self.test()}:", depth)
        if self.rng.random() < 0.3:
            lines += self.nested(f"elif {self.test()}:", depth)
        return lines + (self.nested("else:", depth) if self.rng.random() < 0.5 else [])

    def loop(self, depth):
        self.loops += 1
        i, rng = f"i{self.loops}", self.rng
        before, heading, first = self.pick(
            lambda: ([], f"for {i} in range({self.number(1)} % 4):", []),
            lambda: ([], f"for {i} in range({self.atom()} % 5, -1, -2):", []),
            lambda: (
                [],
                f"for {i} in range({self.atom()} % 3, 2, ({self.atom()} % 4 - 2) | 1):",
                [],
            ),
            lambda: ([], f"for {i} in range({rng.randint(0, 3)}):", []),
            lambda: ([], f"for {i} in warploom.range_constexpr(2):", []),
            lambda: ([f"{i} = 0"], f"while {i} < 3 and {self.test(0)}:", [f"    {i} += 1"]),
        )
        self.counters.append(i)
        _, *body = self.nested(heading, depth)
        self.counters.pop()
        after = self.nested("else:", 1) if rng.random() < 0.2 else []
        return [*before, heading, *first, *body, *after]
