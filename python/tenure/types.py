"""Types for annotations."""

from tenure._core import ObjectRef

__all__ = ["ObjectRef"]
