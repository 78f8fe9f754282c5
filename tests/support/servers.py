"""Servers on loopback, for tests and benchmarks: S3, plain files, and a proxy with faults."""

import contextlib
import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HOST = "127.0.0.1"
KEY, SECRET = "dummy-key", "dummy-secret-value"
_REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


def aws_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": HOST,
    }


def s3_client(port):
    import botocore.config
    import botocore.session

    return botocore.session.get_session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=f"http://{HOST}:{port}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=botocore.config.Config(
            retries={"total_max_attempts": 1}, proxies={}, max_pool_connections=64
        ),
    )


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


@contextlib.contextmanager
def s3_server(folder, moto=False):
    """Run an S3 server, and yield its port. Its buckets are `packs` and, for anyone, `open`.

    It is SeaweedFS, unless `moto` is asked for or `weed` is not on the PATH.
    """
    moto = moto or not shutil.which("weed")
    port, *inner_ports = free_ports(8)
    if moto:
        command = [sys.executable, "-P", __file__, str(port)]
    else:
        command = _seaweedfs_command(folder, port, inner_ports)
    with open(Path(folder, "server.log"), "wb") as log:
        server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        client, deadline = s3_client(port), time.monotonic() + 90
        while not _is_ready(client):
            alive = server.poll() is None and time.monotonic() < deadline
            assert alive, Path(folder, "server.log").read_text()[-3000:]
            time.sleep(0.1)
        if moto:  # `open` takes anonymous requests on either server
            rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:*"}
            policy = {"Statement": [rule | {"Resource": "arn:aws:s3:::open/*"}]}
            client.put_bucket_policy(Bucket="open", Policy=json.dumps(policy))
        yield port
    finally:
        server.kill()
        server.wait()


def _seaweedfs_command(folder, port, inner_ports):
    """Write SeaweedFS's users into the folder, and return the command that starts it there."""
    keys = [{"accessKey": KEY, "secretKey": SECRET}]
    user = {"name": "tester", "credentials": keys, "actions": ["Admin"]}
    anyone = {"name": "anonymous", "actions": ["Read:open", "Write:open", "List:open"]}
    Path(folder, "s3.json").write_text(json.dumps({"identities": [user, anyone]}))
    names = [f"{p}.port{g}" for p in ("master", "volume", "filer", "s3") for g in (".grpc", "")]
    return [
        *("weed", f"-logdir={folder}", "server", "-s3", f"-dir={folder}", "-s3.config=s3.json"),
        *(f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-volume.max=100", "-volume.minFreeSpace=0", "-master.volumeSizeLimitMB=1000"),
        *("-master.raftHashicorp", "-master.electionTimeout=1s", "-master.heartbeatInterval=50ms"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={number}" for name, number in zip(names, [*inner_ports, port])),
    ]


def _serve_moto(port):
    """Run moto so that each request is atomic, as it is on S3.

    Moto checks `If-None-Match` and then stores the object, with no lock between the two. Under
    its own threaded server, two conditional writes of one key can therefore both succeed.
    """
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import run_simple
    from werkzeug.wsgi import get_input_stream

    moto, lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def one_at_a_time(environ, start_response):
        # The body is read first, so that an upload which a test stalls holds up no other request.
        environ["wsgi.input"] = io.BytesIO(get_input_stream(environ).read())
        with lock:
            return moto(environ, start_response)

    run_simple(HOST, port, one_at_a_time, threaded=True)


def _is_ready(client):
    for bucket in ("packs", "open"):
        with contextlib.suppress(Exception):
            client.create_bucket(Bucket=bucket)
    with contextlib.suppress(Exception):
        client.head_bucket(Bucket="open")  # the server may have come up just after it was asked for
        # A new SeaweedFS takes one write, and then holds up the next for some seconds.
        return [client.put_object(Bucket="packs", Key=f"ready/{i}", Body=b"x") for i in range(3)]


class _Files(SimpleHTTPRequestHandler):
    """Python's own handler, which ignores `Range`, with ranges added and listings taken away."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, asked = self.translate_path(self.path), self.headers.get("Range")
        if os.path.isdir(path):
            return self.send_error(403)
        if not asked or not os.path.isfile(path):
            return super().do_GET()
        start, last = map(int, re.findall(r"\d+", asked))
        with open(path, "rb") as file:
            data = os.pread(file.fileno(), last + 1 - start, start)
        self.send_response(206 if data else 416)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass


@contextlib.contextmanager
def web_server(folder):
    with _Server((HOST, 0), lambda *given: _Files(*given, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@dataclass
class Request:
    method: str
    path: str
    head: bytes  # what is sent on; a rule may change it
    fault: str | None = None
    received: int = 0  # bytes of the reply


class Proxy:
    """Passes bytes on, and logs the requests that it sees begin.

    `rule(request)` may return a status to answer with, or a fault: "reset", "stall", "cut" (the
    reply ends early) or "lost" (the server gets the request, but the reply never comes).
    """

    def __init__(self, upstream, delay=0.0):
        self._upstream, self.delay = upstream, delay
        self.requests, self.rule = [], lambda request: None
        self._listener = socket.create_server((HOST, 0), backlog=512)
        self.port, self._sockets = self._listener.getsockname()[1], set()
        self._start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _close(self._listener, *list(self._sockets))

    def sent(self, method="GET", part="/shards/"):
        return [r for r in self.requests if r.method == method and part in r.path]

    def bytes(self, part=""):
        return sum(request.received for request in self.sent("GET", part))

    def _start(self, target, *arguments):
        def run():
            with contextlib.suppress(OSError):
                target(*arguments)
            _close(*arguments[:2])
            self._sockets.difference_update(arguments[:2])

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            pair = self._listener.accept()[0], socket.create_connection((HOST, self._upstream))
            for end in pair:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.update(pair)
            current = [None]
            self._start(self._ask, *pair, current)
            self._start(self._answer, *pair, current)

    def _ask(self, client, server, current):
        while data := client.recv(1 << 18):
            if begins := _REQUEST.match(data):
                request = current[0] = Request(begins[1].decode(), begins[2].decode(), data)
                self.requests.append(request)
                request.fault, data = self.rule(request), request.head
                time.sleep(self.delay)
                if isinstance(request.fault, int):
                    reply = b"HTTP/1.1 %d No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                    return client.sendall(reply % request.fault)
                if request.fault == "reset":
                    return
            if current[0].fault != "stall":
                server.sendall(data)

    def _answer(self, client, server, current):
        buffer = memoryview(bytearray(1 << 20))
        while size := server.recv_into(buffer):
            request = current[0]
            final = buffer[:12] != b"HTTP/1.1 100"
            if request.fault == "lost" and final:
                return
            if request.fault == "cut" and buffer[size - 4 : size] != b"\r\n\r\n":
                return client.sendall(buffer[: size - 1])
            request.received += size
            client.sendall(buffer[:size])


def _close(*sockets):
    for end in sockets:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()


if __name__ == "__main__":
    _serve_moto(int(sys.argv[1]))
