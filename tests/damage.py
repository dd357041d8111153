from pathlib import Path

STORED = Path(__file__).parent / "stored"


def with_endless_heap(path):
    """With one bit flipped in the length of the first string, which sends HDF5 into the zeros after the last."""
    content = bytearray(path.read_bytes())
    content[content.find(b"GCOL") + 25] ^= 8
    return bytes(content)
