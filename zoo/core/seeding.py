"""Each epoch's randomness depends on nothing before it, which makes resuming exact."""

import random

import numpy as np
import torch


def reseed(seed: int, epoch: int, rank: int, device: torch.device) -> None:
    """Seed the global generators for one epoch on one rank."""
    seed = int(np.random.SeedSequence((seed, epoch, rank)).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
