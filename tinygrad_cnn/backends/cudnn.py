"""cuDNN's flags, which PyTorch programs set. We do not use cuDNN, so they have no effect."""

enabled = allow_tf32 = True
benchmark = deterministic = False


def is_available() -> bool:
    return False


def version() -> None:
    return None
