"""The cloudpickle package, under the name that Ray gives it."""

from pickle import PickleBuffer, PicklingError, load, loads

from cloudpickle import (
    CloudPickler,
    Pickler,
    dump,
    dumps,
    register_pickle_by_value,
    unregister_pickle_by_value,
)

__all__ = [
    "CloudPickler",
    "PickleBuffer",
    "Pickler",
    "PicklingError",
    "dump",
    "dumps",
    "load",
    "loads",
    "register_pickle_by_value",
    "unregister_pickle_by_value",
]
