"""The contract that every method keeps, built in or not: `check_method(MyMethod)`."""

from zoo.testing.contract import CHECKS, check_method

__all__ = ["CHECKS", "check_method"]
