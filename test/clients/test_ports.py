"""A sandbox's own servers."""

import os
import socket
from urllib.parse import urlsplit

import httpx
import pytest
from conftest import eventually
from websockets.sync.client import connect

URL = os.environ["E2B_SANDBOX_URL"]

# It echoes on a WebSocket, and answers any other request with its target and Host.
SERVER = """
from websockets.sync.server import serve

def page(connection, request):
    if "Upgrade" not in request.headers:
        return connection.respond(200, request.path + " " + request.headers["Host"])

def echo(socket):
    for message in socket:
        socket.send(message)

serve(echo, "127.0.0.1", 8000, process_request=page).serve_forever()
"""


@pytest.fixture
def web():
    with httpx.Client(base_url=URL, verify=False) as client:  # it has no TLS
        yield client


async def start(box, web, headers):
    await box.files.write("server.py", SERVER)
    await box.commands.run("PYTHONPATH=/opt/extra python3 server.py >/dev/null 2>&1 &")
    await eventually(lambda: web.get("/", headers=headers).is_success)


async def test_by_name_and_by_header(create, web):
    box = await create()
    host = box.get_host(8000)
    assert host == f"8000-{box.sandbox_id}.localhost:{urlsplit(URL).port}"
    by_name, by_header = {"Host": host}, {"E2b-Sandbox-Id": box.sandbox_id, "E2b-Sandbox-Port": "8000"}
    closed = web.get("/", headers=by_name)
    assert (closed.status_code, "nothing listens on 8000" in closed.text) == (502, True)
    await start(box, web, by_name)
    assert web.get("/a%2Fb?c=d", headers=by_name).text == "/a%2Fb?c=d " + host
    assert web.get("/files", headers=by_header).text.startswith("/files ")

    for name, headers in [(host, {}), (urlsplit(URL).netloc, by_header)]:
        stream = socket.create_connection(("127.0.0.1", urlsplit(URL).port))
        with connect(f"ws://{name}/", sock=stream, additional_headers=headers, proxy=None) as ws:
            for message in ("é", os.urandom(500000)):
                ws.send(message)
                assert ws.recv(60) == message
    await box.kill()
    assert web.get("/", headers=by_name).status_code == 502


async def test_a_private_port_wants_the_token(create, web):
    box = await create(network={"allow_public_traffic": False, "mask_request_host": "app:${PORT}"})
    by_name = {"Host": box.get_host(8000)}
    with_token = {**by_name, "E2B-Traffic-Access-Token": box.traffic_access_token}
    await start(box, web, with_token)
    assert web.get("/", headers=with_token).text == "/ app:8000"
    assert web.get("/", headers=by_name).status_code == 401
