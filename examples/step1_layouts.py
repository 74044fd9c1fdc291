"""Step 1: layouts.

A layout is a function from coordinates to offsets, written shape:stride. Kernels use layouts for
everything: where a matrix lies in memory, how it is cut into tiles, and which thread gets which
element. They are ordinary Python values, so this step needs no kernel.

To look at any layout from a shell: warploom show "(4,8):(8,1)"
"""

from warploom import Float32, cute, viz


def show(title, picture):
    print(f"\n{title}: {picture}")  # Jupyter would draw it, and picture.save(path) writes SVG.


def main():
    # An offset is the sum of each coordinate times its stride. A dimension is called a mode.
    rows = cute.make_layout((4, 8), stride=(8, 1))
    show("Row-major", viz.draw_layout(rows))
    assert rows(2, 3) == 2 * 8 + 3 * 1

    # Without strides, the first mode is the fastest. A single index counts in that order too.
    columns = cute.make_layout((4, 8))
    show("Column-major", viz.draw_layout(columns))
    assert columns(2, 3) == 14 and rows(14) == rows(2, 3)

    # Modes nest, so a tiled matrix is a layout too: ((inside a tile), (which tile)).
    tiles = cute.zipped_divide(rows, (2, 4))
    show("Tiles of 2 x 4, one in each column", viz.draw_layout(tiles))
    assert tiles((1, 2), (1, 1)) == rows(2 + 1, 4 + 2)

    # None keeps a mode, as `:` does in NumPy. What is left is the layout of one tile.
    tile, start = cute.slice_and_offset(((None, None), (1, 1)), tiles)
    show(f"The last tile, which starts at {start}", viz.draw_layout(tile))
    assert start == rows(2, 4)

    # Work is shared out by a layout from (thread, value) to an index of the matrix.
    threads, values = cute.make_layout((4, 2), stride=(2, 1)), cute.make_layout((1, 4))
    shape, thread_values = cute.make_layout_tv(threads, values)
    show("Eight threads with four neighbours each", viz.draw_threads(thread_values, shape))

    # Composing it with the matrix's own layout gives each thread's offsets.
    shares = cute.composition(rows, thread_values)
    assert [shares(3, value) for value in range(4)] == [12, 13, 14, 15]

    # Shared memory has 32 banks, and accesses to one bank take turns. Each column of this tile
    # lies in one bank. A swizzle XORs bits of the row into the column, which spreads it out.
    plain = cute.make_layout((8, 32), stride=(32, 1))
    swizzled = cute.composition(cute.make_swizzle(3, 2, 3), plain)
    show("Banks", viz.draw_banks(swizzled, Float32))
    assert len({plain(row, 0) % 32 for row in range(8)}) == 1
    assert len({swizzled(row, 0) % 32 for row in range(8)}) == 8


if __name__ == "__main__":
    main()
