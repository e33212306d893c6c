"""For the tests of the paths that a GPU takes, which the `device` fixture also runs on the CPU."""

from torch.utils._python_dispatch import TorchDispatchMode


class Operations(TorchDispatchMode):
    """Counts what would be a kernel on a GPU, and the values that the host reads one by one."""

    count = reads = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        self.count += not (function.is_view or name in ("empty", "_unsafe_view"))
        self.reads += name in ("_local_scalar_dense", "nonzero")
        return function(*args, **(kwargs or {}))
