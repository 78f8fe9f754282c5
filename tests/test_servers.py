"""The S3 server that stands in for SeaweedFS is atomic where the tests rely on that."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from tests.support import servers

pytestmark = pytest.mark.slow

RIVALS = 8


@pytest.fixture(scope="module")
def moto_port(tmp_path_factory):
    pytest.importorskip("moto", reason="moto is installed only where SeaweedFS is absent")
    with pytest.MonkeyPatch.context() as patch:
        # Every object then goes to a file, which lets other threads run while it is stored.
        patch.setenv("MOTO_S3_DEFAULT_KEY_BUFFER_SIZE", "1")
        with servers.s3_server(tmp_path_factory.mktemp("moto"), moto=True) as port:
            yield port


def test_one_of_several_conditional_writes_wins(moto_port):
    client, start = servers.s3_client(moto_port), threading.Barrier(RIVALS)

    def create(key, body):
        start.wait(60)
        try:
            client.put_object(Bucket="packs", Key=key, Body=body, IfNoneMatch="*")
        except ClientError as error:
            assert error.response["Error"]["Code"] == "PreconditionFailed"
            return False
        return True

    bodies = [b"rival %d" % n for n in range(RIVALS)]
    with ThreadPoolExecutor(RIVALS) as pool:
        for key in map(str, range(30)):
            wins = list(pool.map(create, [key] * RIVALS, bodies))
            assert wins.count(True) == 1
            stored = client.get_object(Bucket="packs", Key=key)["Body"].read()
            assert stored == bodies[wins.index(True)]


def test_an_unfinished_upload_holds_up_nothing_and_stores_nothing(moto_port):
    client = servers.s3_client(moto_port)
    with socket.create_connection((servers.HOST, moto_port), timeout=60) as stalled:
        head = f"PUT /open/half HTTP/1.1\r\nHost: {servers.HOST}\r\nContent-Length: 100\r\n\r\n"
        stalled.sendall(head.encode() + b"x" * 50)
        client.put_object(Bucket="open", Key="whole", Body=b"x")
        stalled.shutdown(socket.SHUT_WR)
        assert not stalled.recv(100).startswith(b"HTTP/1.1 200")
    assert [entry["Key"] for entry in client.list_objects_v2(Bucket="open")["Contents"]] == [
        "whole"
    ]
