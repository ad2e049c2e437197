"""Starts worker processes, and moves a job's files and output between them and the driver."""
