"""Moved."""

from datamodules.folders import role_of as role_of
