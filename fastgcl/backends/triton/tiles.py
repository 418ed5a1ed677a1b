"""Tile shapes for kernels that move whole rows. The arithmetic is plain Python: Triton's helpers are slow to call."""


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(least: int) -> int:
    return 1 << (max(least, 1) - 1).bit_length()


def row_tile(width: int, elements: int = 512) -> tuple[int, int]:
    """The rows and columns of a tile. At 512 elements, each thread of four warps has one 16-byte access."""
    columns = min(max(power_of_two(width), 8), 128)
    return max(elements // columns, 1), columns
