import fcntl
import json
import os
import socket
import sys
import tempfile
import threading
import zipfile

import psutil
import pytest

import packer
from tests.support import servers
from tests.support.helpers import cli, labelled, numbers, pack_of, python, stored, write

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="stands in for nodes with /proc"),
    pytest.mark.timeout(600, func_only=True),  # the wait for the lock in `ray_env` does not count
]

GENEROUS_TIMEOUTS = {
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_gcs_rpc_server_connect_timeout_s": "120",
    "RAY_py_gcs_connect_timeout_s": "120",
    "RAY_agent_register_timeout_ms": "120000",
    "RAY_worker_register_timeout_seconds": "120",
    "RAY_raylet_client_num_connect_attempts": "120",
}
START_TIMED_OUT = "Cannot start Ray: The current node timed out during startup"

# It looks at what Ray would start with, and never starts one: `ray.init` is replaced first.
WITHOUT_STARTING = """
import os, ray
from ray._private import node, ray_constants, worker
from packer.builder.ray import session

def state():
    server, notices = node.Node.start_api_server, worker.print_to_stdstream
    return dict(os.environ), ray_constants.ENABLE_RAY_CLUSTER, server, notices

def init(address, **options):
    calls.append((address, options, *state()))
    os.environ["SET_BY_RAY"] = "1"

calls, ray.init = [], init
before = state()
with session.connected(1):
    ((address, options, environment, leaves_loopback, start_api_server, _),) = calls
assert address == "local" and not options["include_dashboard"] and not leaves_loopback
assert (options["num_gpus"], options["resources"]) == (0, {"TPU": 0})
assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
assert start_api_server is not node.Node.start_api_server
assert state() == before

del node.Node.start_api_server  # as if a later release had renamed it
try:
    with session.connected(1):
        pass
except AttributeError:
    print("refused after", len(calls))
"""


@pytest.fixture
def ray_env():
    """The environment for a test that starts Ray. Only one such test runs at a time."""
    with (
        open(f"/tmp/packer-tests-{os.getuid()}-ray.lock", "a") as lock,
        tempfile.TemporaryDirectory(dir="/tmp") as short,  # it will hold sockets
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield {"RAY_TMPDIR": short, "RAY_ADDRESS": "", **GENEROUS_TIMEOUTS}


def python_that_starts_ray(*arguments, env):
    """Like `python`, but try again if Ray's start times out.

    Ray gives its agents 15 s to start and a node 30 s, and has no setting for either.
    """
    for _ in range(3):
        result = python(*arguments, env=env, code=None)
        if START_TIMED_OUT not in result.stdout + result.stderr:
            break
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.slow
def test_builds_on_a_running_ray(tmp_path, ray_env):
    script = f"from tests.packer.builder import on_ray; on_ray.main({str(tmp_path)!r})"
    with servers.s3_server(tmp_path) as port:
        env = ray_env | servers.aws_environment(port)
        passed = python_that_starts_ray("-c", script, env=env).stdout
    assert "an_interrupt_cancels_tasks" in passed


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_job_starts_ray_and_stops_it(tmp_path, ray_env):
    write(tmp_path / "source", files := numbers(30))
    (tmp_path / "jobs.toml").write_text('[jobs.a]\nsource = "source"\nengine = "ray"\nworkers = 2')
    command = "-m", "packer", "run", tmp_path / "jobs.toml", "--json"
    result = python_that_starts_ray(*command, env=ray_env)
    assert json.loads(result.stdout)["ok"]
    assert all(" a: " in line for line in result.stderr.splitlines()), result.stderr
    assert stored(tmp_path / "source-wds") == labelled(files)

    short = ray_env["RAY_TMPDIR"]
    assert os.listdir(short)
    processes = psutil.process_iter(["environ"])
    left = [p for p in processes if (p.info["environ"] or {}).get("RAY_TMPDIR") == short]
    assert not psutil.wait_procs(left, timeout=30)[1]


def test_ray_starts_only_under_its_guards_which_then_go():
    assert python("-c", WITHOUT_STARTING, env={"RAY_ADDRESS": ""}).stdout == "refused after 1\n"


@pytest.mark.slow
def test_a_wrong_address_is_named(tmp_path):
    def refusal(address):
        command = "-m", "packer", "build", tmp_path / "source", "--engine", "ray"
        env = {"RAY_ADDRESS": address, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        message = python(*command, env=env, code=1, cwd=tmp_path).stderr
        assert message.startswith(f"Error: No Ray cluster answers at RAY_ADDRESS={address}: ")
        return message

    def answer():
        with server.accept()[0] as connection:
            connection.recv(1000)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    write(tmp_path / "source", numbers(3))
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert "refused" in refusal(address)
        server.listen()
        threading.Thread(target=answer, daemon=True).start()
        assert "something else listens" in refusal(address)


def test_a_node_without_packer_can_say_so():
    send = "import ray.cloudpickle as c, packer.builder.ray.node as n; "
    send += "print(c.dumps(n.remote_function()).hex())"
    run = "import pickle, sys; sys.modules['packer'] = None; "
    run += "print(pickle.loads(bytes.fromhex(input()))({}, b'')[1])"
    assert "cannot import packer" in python("-c", run, input=python("-c", send).stdout).stdout


def test_what_ray_cannot_do_is_refused_without_ray(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    pack, out = pack_of(tmp_path, numbers(3)), tmp_path / "out"
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.bin", b"1")
    for source in (pack, tmp_path / "a.zip", [b"1", b"2"]):
        with pytest.raises(packer.PackerError, match="other nodes cannot read"):
            packer.build(source, out=out, engine="ray")
    result = cli("build", tmp_path / "source", "-o", out, "--engine", "ray", code=1)
    assert "packer[ray]" in result.stderr
    with pytest.raises(ValueError, match="Choose from local, ray"):
        packer.build(tmp_path / "source", out=out, engine="spark")
    (tmp_path / "jobs.toml").write_text('[jobs.a]\nsource = "source"\nengine = "spark"')
    assert "Choose from local, ray" in cli("run", tmp_path / "jobs.toml", code=2).stderr
    assert not out.exists()
