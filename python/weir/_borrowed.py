"""Memory that is lent for the length of a `with` block."""

from typing import NoReturn


class BorrowedMemory:
    """The block's end sets `ptr` to 0. A copy would keep the address, so none can be made."""

    def __init__(self, ptr: int, size: int, stream: int) -> None:
        self.ptr, self.size, self.stream = ptr, size, stream

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a weir.{type(self).__name__} cannot be pickled or copied: its address means nothing "
            "in another process, or after its with block"
        )
