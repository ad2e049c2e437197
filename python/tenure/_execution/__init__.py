"""The parts of executing a call that are off the usual path, which is in C++."""
