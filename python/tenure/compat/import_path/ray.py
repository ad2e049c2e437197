"""Replaces itself by Tenure. Only the children of tenure.compat have this directory on sys.path."""

import sys

from tenure.compat import install_ray_alias

del sys.modules[__name__]
install_ray_alias()
