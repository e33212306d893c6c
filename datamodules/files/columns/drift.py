"""Moved."""

from datamodules.files.encoders.drift import check_tensor as check_tensor
from datamodules.files.encoders.drift import record_tensor as record_tensor
