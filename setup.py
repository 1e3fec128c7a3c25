"""pip's entry point; pyproject.toml holds the settings. colcon builds with CMakeLists.txt, for the message's sake."""

from setuptools import setup

setup()
