"""The versions that the package reports."""

from tenure._core import VERSION as __version__

__all__ = ["RAY_VERSION", "__version__"]

# The release of Ray whose public behaviour the package follows.
RAY_VERSION = "2.54.0"
