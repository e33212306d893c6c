"""Columns, texts and molecules as features."""
