"""Apple's GPU, which PyTorch programs ask about. We run on a Mac's CPU."""


def is_available() -> bool:
    return False


is_built = is_available
