from .calls import context  # noqa: F401
