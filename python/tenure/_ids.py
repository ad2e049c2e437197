"""The typed IDs of the runtime context. Their hexadecimal form is the one that the tools show."""

import os
from typing import Self


class BaseID:
    """An immutable ID, which equals another of the same type and value."""

    __slots__ = ("_hex",)
    _BYTE_COUNT = 16

    def __init__(self, binary: bytes) -> None:
        self._hex = binary.hex()

    @classmethod
    def from_hex(cls, text: str) -> Self:
        return cls(bytes.fromhex(text))

    @classmethod
    def nil(cls) -> Self:
        return cls(bytes(cls._BYTE_COUNT))

    @classmethod
    def from_random(cls) -> Self:
        return cls(os.urandom(cls._BYTE_COUNT))

    def hex(self) -> str:
        return self._hex

    def binary(self) -> bytes:
        return bytes.fromhex(self._hex)

    def is_nil(self) -> bool:
        return not self._hex.strip("0")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and other._hex == self._hex

    def __hash__(self) -> int:
        return hash(self._hex)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._hex})"


class ActorID(BaseID):
    """Identifies an actor across its restarts."""


class JobID(BaseID):
    """Identifies a driver and its workers."""

    _BYTE_COUNT = 8


class NodeID(BaseID):
    """Identifies one raylet process."""

    _BYTE_COUNT = 4


class PlacementGroupID(BaseID):
    """Identifies a placement group."""


class TaskID(BaseID):
    """Identifies a call across its retries."""


class WorkerID(BaseID):
    """Identifies a driver's or a worker's process."""

    _BYTE_COUNT = 8
