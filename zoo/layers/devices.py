"""Tell which of a method's two fast paths suits a device.

A CPU wants small pieces that stay in its cache, and gains from skipping work. A GPU wants few,
large operations, and stands idle whenever the host waits to read a value.
"""

import torch


def is_gpu(device: torch.device) -> bool:
    """Call it as `devices.is_gpu`, so that tests can run the GPU's paths on the CPU."""
    return device.type != "cpu"
