"""Self-checking exercises, for notebooks."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def exercise() -> Iterator[None]:
    """Print whether the block's assertions hold. Any other exception propagates with its traceback."""
    try:
        yield
    except NotImplementedError:
        print("Not yet: write your answer in the cell above, run it, then run this one again.")
    except AssertionError as error:
        print(f"Not yet: {error}")
    except (AttributeError, TypeError) as error:
        if "NoneType" in str(error):
            error.add_note("Check that your function has a `return` statement on every path.")
        raise
    else:
        print("Correct!")
