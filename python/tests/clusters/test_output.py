"""Workers' output in the driver."""

import contextlib
import io
import os
import re
import sys

import pytest
from helpers import run_script, wait_until

import tenure

pytestmark = pytest.mark.usefixtures("shutdown_only")


def test_lines_are_labelled_and_printed_before_exit():
    result = run_script(
        """
        import os, sys, tenure

        @tenure.remote
        def print_lines():
            print("one\\ntwo", end="")
            print(" é")
            os.write(1, b"native\\n")

        @tenure.remote
        class Logger:
            def log(self):
                print("warning", file=sys.stderr)

        tenure.get([print_lines.remote(), Logger.remote().log.remote()])
        """
    )
    assert re.fullmatch(
        r"\(print_lines pid=(\d+)\) one\n\(print_lines pid=\1\) two é\n\(pid=\1\) native\n",
        result.stdout,
    )
    assert re.fullmatch(r"\(Logger pid=\d+\) warning\n", result.stderr)


def test_output_of_another_node_goes_through_sys_stdout(node_cluster):
    node_cluster.add_node(num_cpus=0)
    node_cluster.add_node()
    tenure.init()
    with contextlib.redirect_stdout(io.StringIO()) as cell:
        pid = tenure.get(tenure.remote(lambda: print("hello") or os.getpid()).remote())
        wait_until(lambda: f" pid={pid}) hello\n" in cell.getvalue())


def test_detached_actor_of_a_private_cluster_prints_in_the_driver():
    tenure.init(num_cpus=1)

    @tenure.remote
    class Service:
        def __init__(self):
            print("started")

    with contextlib.redirect_stdout(io.StringIO()) as cell:
        Service.options(name="service", lifetime="detached").remote()
        wait_until(lambda: re.fullmatch(r"\(Service pid=\d+\) started\n", cell.getvalue()))


@pytest.mark.parametrize("log_to_driver", [True, False])
def test_output_above_the_flow_control_window(log_to_driver, capsys):
    line_count = 2000

    @tenure.remote
    def print_lines():
        for _ in range(line_count):
            print("x" * 999)
        print("done", file=sys.stderr)

    with tenure.init(num_cpus=1, log_to_driver=log_to_driver):
        tenure.get(print_lines.remote())
    captured = capsys.readouterr()
    lines = re.findall(r"(?m)^\(\S+ pid=\d+\) x{999}$", captured.out)
    assert len(lines) == (line_count if log_to_driver else 0)
    assert ("done" in captured.err) == log_to_driver
