"""A joblib backend, through which scikit-learn runs on a cluster."""

import joblib

from tenure.util.joblib.ray_backend import RayBackend

__all__ = ["register_ray"]


def register_ray() -> None:
    """Registers the backend as "ray" and "tenure", for `joblib.parallel_backend`."""
    for name in ("ray", "tenure"):
        joblib.register_parallel_backend(name, RayBackend)
