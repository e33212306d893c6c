"""Moved."""

from datamodules.files.columns.targets import has_target as has_target
from datamodules.files.columns.targets import read_labels as read_labels
from datamodules.files.options import as_list as as_list
