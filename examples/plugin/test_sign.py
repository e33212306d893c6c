import pytest
from zoo_sign import SIGN

from zoo.testing import CHECKS, check_method


@pytest.mark.parametrize("check", CHECKS)
def test_the_contract(check: str) -> None:
    check_method(SIGN, check)
