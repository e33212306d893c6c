"""Moved."""

from datamodules.files.tables.opening import check_encoding as check_encoding
