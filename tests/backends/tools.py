"""Drivers and compilers that a user may lack, and that CI installs."""

import os

import pytest


def require(name, is_there):
    if not is_there:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name}: not installed")
