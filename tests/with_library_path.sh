#!/bin/sh
# Bazel runs each test through this. Its programs find libtenure.so by a path from themselves, which
# fails for the copies that some tests make.
LD_LIBRARY_PATH=$TEST_SRCDIR/tenure/lib exec "$@"
