"""Each test is written once, with await, and runs on the sync SDK and on the async one."""

import asyncio
import time

import e2b
import e2b_code_interpreter
import pytest
import pytest_asyncio

# These aren't awaited in the async SDK either.
IMMEDIATE = {"get_host", "download_url", "upload_url"}
HANDLES = {
    "Sandbox", "SandboxPaginator", "Commands", "CommandHandle", "Pty", "Filesystem", "Git",
}  # fmt: skip


class Awaited:
    """Gives an object of the sync SDK the async one's shape. Its calls run in a thread."""

    def __init__(self, inner):
        self.sync = inner

    def __getattr__(self, name):
        member = getattr(self.sync, name)
        if name in IMMEDIATE or not callable(member):
            return wrap(member)
        if name == "list" and isinstance(self.sync, type):
            return lambda **options: wrap(member(**options))

        async def call(*args, **options):
            return wrap(await asyncio.to_thread(member, *args, **options))

        return call


def wrap(value):
    return Awaited(value) if type(value).__name__ in HANDLES else value


def pytest_collection_modifyitems(items):
    for item in filter(pytest_asyncio.is_async_test, items):
        item.add_marker(pytest.mark.asyncio(loop_scope="session"), append=False)


async def eventually(check):
    """Returns check's first true answer. The limit is there to end a hang."""
    deadline = time.monotonic() + 60
    while True:
        answer = check()
        if asyncio.iscoroutine(answer):
            answer = await answer
        if answer:
            return answer
        assert time.monotonic() < deadline, "gave up waiting"
        await asyncio.sleep(0.02)


async def sh(box, script, **options):
    return (await box.commands.run(script, **options)).stdout


@pytest.fixture(scope="session", params=["sync", "async"])
def sync(request):
    return request.param == "sync"


@pytest.fixture(scope="session")
def sdk(sync):
    return Awaited(e2b.Sandbox) if sync else e2b.AsyncSandbox


@pytest_asyncio.fixture(loop_scope="session")
async def create(sdk):
    """Makes sandboxes that end with the test."""
    made = []

    async def make(*args, **options):
        made.append(await sdk.create(*args, **options))
        return made[-1]

    yield make
    await asyncio.gather(*(box.kill() for box in made))


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def box(sync):
    """One sandbox for the tests that leave it as they found it."""
    module = e2b_code_interpreter
    sdk = Awaited(module.Sandbox) if sync else module.AsyncSandbox
    made = await sdk.create(timeout=600, envs={"SHARED": "from create"})
    yield made
    await made.kill()


@pytest.fixture
def folder(request):
    """A path that only this test uses."""
    return "/home/user/" + request.node.originalname
