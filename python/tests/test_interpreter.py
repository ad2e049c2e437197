"""Signals, fork, shutdown, garbage collection and call sites, each in a process of its own."""

import pytest
from helpers import run_python, run_script, write_files

import tenure
from tenure._platform.programs import get_program_path


@pytest.mark.parametrize("wait_call", ["tenure.get(ref)", "tenure.wait([ref])", "next(stream)"])
def test_ctrl_c_interrupts_a_wait(wait_call):
    result = run_script(f"""
        import os, signal, threading, time, tenure

        def yield_late():
            yield time.sleep(3600)

        tenure.init(num_cpus=3)
        ref = tenure.remote(time.sleep).remote(3600)
        stream = tenure.remote(yield_late).remote()
        try:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            {wait_call}
        except KeyboardInterrupt:
            print(tenure.get(tenure.remote(abs).remote(-1)))
    """)
    assert result.stdout == "1\n"


def test_signal_handler_can_shut_down_during_a_wait():
    result = run_script("""
        import signal, time, tenure

        ref = tenure.remote(time.sleep).remote(3600)
        signal.signal(signal.SIGALRM, lambda *_: tenure.shutdown())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            tenure.get(ref)
        except tenure.exceptions.RayError:
            print(tenure.is_initialized(), tenure.get(tenure.put(1)))
    """)
    assert result.stdout == "False 1\n"


def test_exit_is_silent_with_live_refs_futures_and_daemon_threads():
    result = run_script("""
        import threading, time, numpy, tenure

        class Sleeper:
            def sleep(self):
                time.sleep(3600)

        array = tenure.get(tenure.put(numpy.ones(1 << 20)))
        idle_actor = tenure.remote(Sleeper).remote()
        ref = tenure.remote(time.sleep).remote(3600)
        future = ref.future()
        for wait in [tenure.get, lambda ref: tenure.wait([ref])]:
            threading.Thread(target=wait, args=[ref], daemon=True).start()
        tenure.get(idle_actor.__ray_ready__.remote())
    """)
    assert "Traceback" not in result.stderr


def test_forked_child_reads_arrays_and_does_not_disturb_its_parent():
    result = run_script("""
        import os, sys, numpy, tenure

        ref = tenure.put(numpy.ones(1 << 20))
        array = tenure.get(ref)
        if os.fork() == 0:
            try:
                tenure.get(ref)
            except tenure.exceptions.RayError as error:
                print("fork" in str(error), int(array.sum()))
            del ref
            sys.exit()
        assert os.wait()[1] == 0
        print(tenure.get(tenure.remote(len).remote(ref)))
    """)
    assert result.stdout == f"True {1 << 20}\n{1 << 20}\n"


def test_functions_and_classes_survive_a_second_init(shutdown_only):
    @tenure.remote
    class Doubler:
        def double(self, number):
            return 2 * number

    negate = tenure.remote(lambda number: -number)
    old_ref = negate.remote(1)
    old_actor = Doubler.remote()
    assert tenure.get(old_actor.double.remote(old_ref)) == -2
    tenure.shutdown()
    tenure.init(num_cpus=1)
    assert tenure.get(Doubler.remote().double.remote(negate.remote(2))) == -4
    with pytest.raises(tenure.exceptions.RayError, match="has ended"):
        tenure.get(old_ref)
    with pytest.raises(tenure.exceptions.ActorHandleNotFoundError):
        old_actor.double.remote(1)


def test_full_store_collects_cycles_in_the_driver_and_in_actors():
    run_script("""
        import gc, numpy, tenure

        def leak_in_cycle(array):
            gc.disable()
            cycle = [array]
            cycle.append(cycle)

        tenure.init(object_store_memory=80 << 20)
        actor = tenure.remote(type("Leaker", (), {})).remote()
        for _ in range(3):
            ref = tenure.put(numpy.ones(50 << 20, numpy.uint8))
            leak_in_cycle(tenure.get(ref))
            tenure.get(actor.__ray_call__.remote(lambda _, array: leak_in_cycle(array), ref))
            del ref
    """)


def test_memory_tool_shows_the_users_lines(tmp_path):
    source = """\
        import subprocess, sys, tenure
        class Holder:
            def echo(self, value): self.stored = tenure.put(value)
        stored = tenure.put(1)
        result = tenure.remote(abs).remote(-1)
        actor = tenure.remote(Holder).remote()
        reply = actor.echo.remote(1)
        tenure.get([result, reply])
        subprocess.run([sys.argv[1], "memory"], check=True)
    """
    write_files(tmp_path, {"program.py": source})
    output = run_python("program.py", get_program_path("tenure"), cwd=tmp_path).stdout
    for site in [
        "3 (put)",
        "4 (put)",
        "5 (task abs)",
        "6 (actor Holder)",
        "7 (method Holder.echo)",
    ]:
        assert f"program.py:{site}" in output
