"""The static-ros command."""


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")
