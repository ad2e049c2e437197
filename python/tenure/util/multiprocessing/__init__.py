"""A replacement for `multiprocessing.Pool` whose processes are actors on any node."""

from multiprocessing import JoinableQueue, TimeoutError

from tenure.util.multiprocessing.pool import Pool
from tenure.util.multiprocessing.results import AsyncResult, PoolTaskError

__all__ = ["AsyncResult", "JoinableQueue", "Pool", "PoolTaskError", "TimeoutError"]
