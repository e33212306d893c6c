import pytest
import torch

from zoo.layers import devices

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", id="on_a_gpu", marks=needs_gpu)])
def device(request, monkeypatch):
    """Take the paths that a GPU takes: on the CPU, and on a GPU if there is one."""
    monkeypatch.setattr(devices, "is_gpu", lambda _: True)
    return request.param
