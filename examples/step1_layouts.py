"""Step 1: layouts.

A layout is a function from coordinates to offsets, written shape:stride. Kernels use layouts for
everything: where a matrix lies in memory, how it is cut into tiles, and which thread gets which
element. They are ordinary Python values, so this step needs no kernel.
"""

from warploom import cute


def show(title, layout):
    """Print the offset of each coordinate of a layout that has two modes."""
    print(f"\n{title}: {layout}")
    for row in range(cute.size(layout, mode=[0])):
        print(*[f"{layout(row, column):3}" for column in range(cute.size(layout, mode=[1]))])


def main():
    # An offset is the sum of each coordinate times its stride. A dimension is called a mode.
    rows = cute.make_layout((4, 8), stride=(8, 1))
    show("Row-major", rows)
    assert rows(2, 3) == 2 * 8 + 3 * 1

    # Without strides, the first mode is the fastest. A single index counts in that order too.
    columns = cute.make_layout((4, 8))
    show("Column-major", columns)
    assert columns(2, 3) == 14 and rows(14) == rows(2, 3)

    # Modes nest, so a tiled matrix is a layout too: ((inside a tile), (which tile)).
    tiles = cute.zipped_divide(rows, (2, 4))
    show("Tiles of 2 x 4, one in each column", tiles)
    assert tiles((1, 2), (1, 1)) == rows(2 + 1, 4 + 2)

    # None keeps a mode, as `:` does in NumPy. What is left is the layout of one tile.
    tile, start = cute.slice_and_offset(((None, None), (1, 1)), tiles)
    show(f"The last tile, which starts at {start}", tile)
    assert start == rows(2, 4)

    # Sharing out work is composition. This layout takes (thread, value) to an index of the
    # matrix, and the matrix takes that to an offset: each of 8 threads gets 4 neighbours.
    threads, values = cute.make_layout((4, 2), stride=(2, 1)), cute.make_layout((1, 4))
    _, thread_values = cute.make_layout_tv(threads, values)
    shares = cute.composition(rows, thread_values)
    show("The offsets of each thread, one thread in each row", shares)
    assert [shares(3, value) for value in range(4)] == [12, 13, 14, 15]

    # Shared memory has 32 banks, and a column of this tile lies in just one: reading it takes
    # 32 turns. A swizzle XORs bits of the row into the column, which spreads it over all.
    plain = cute.make_layout((32, 32), stride=(32, 1))
    swizzled = cute.composition(cute.make_swizzle(5, 0, 5), plain)
    print()
    for layout, expected in ((plain, 1), (swizzled, 32)):
        banks = {layout(row, 0) % 32 for row in range(32)}
        print(f"Banks under a column of {layout}: {len(banks)}")
        assert len(banks) == expected


if __name__ == "__main__":
    main()
