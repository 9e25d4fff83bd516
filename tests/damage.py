"""Seeded damage to bytes, for the parsers that are our own."""


def damaged(whole, pick, reach=None):
    """With one to three changes, all in the first `reach` bytes."""
    data = bytearray(whole)
    for _ in range(pick.randint(1, 3)):
        at, size = pick.randint(0, min(len(data), reach or len(data))), pick.choice([1, 1, 2, 8])
        match pick.randrange(6):
            case 0 | 1:
                data[at : at + 1] = [byte ^ 1 << pick.randrange(8) for byte in data[at : at + 1]]
            case 2:
                data[at : at + size] = pick.choice([bytes(size), b"\xff" * size, pick.randbytes(size)])
            case 3:
                data[at:at] = pick.randbytes(size)
            case 4:
                del data[at : at + size]
            case 5:
                del data[at:]
    return bytes(data)
