"""Commands, terminals and the git helpers."""

import asyncio
import os

import e2b
import pytest
from conftest import eventually, sh


async def test_a_command_has_its_settings(box):
    script = 'echo "$(whoami) $PWD $HOME $SHARED $OWN"'
    assert await sh(box, script) == "user /home/user /home/user from create \n"
    options = {"user": "root", "cwd": "/tmp", "envs": {"SHARED": "a", "OWN": "é"}}
    assert await sh(box, script, **options) == "root /tmp /root a é\n"
    assert await sh(box, "echo $0", shell=["/bin/sh", "-c"]) == "/bin/sh\n"
    for options, reason in [({"cwd": "/nowhere"}, "/nowhere"), ({"user": "nemo"}, "nemo")]:
        with pytest.raises(e2b.InvalidArgumentException, match=reason):
            await sh(box, "true", **options)


async def test_output_and_statuses(box):
    out, err = [], []
    with pytest.raises(e2b.CommandExitException) as caught:
        await box.commands.run("echo o; echo e >&2; exit 3", on_stdout=out.append, on_stderr=err.append)
    assert (caught.value.exit_code, caught.value.stdout, caught.value.stderr) == (3, "o\n", "e\n")
    assert (out, err) == (["o\n"], ["e\n"])
    assert await sh(box, "yes é😀 | head -n 400000") == "é😀\n" * 400000
    with pytest.raises(e2b.CommandExitException) as caught:
        await sh(box, "kill -TERM $$")
    assert caught.value.exit_code == 143
    with pytest.raises(e2b.CommandExitException) as caught:
        await sh(box, "yes", retain_output=False)
    assert "8 MiB output limit" in caught.value.error


async def alive(box, pattern):
    return await sh(box, f"pgrep -fx '{pattern}' || true") != ""


async def gone(box, pattern):
    return not await alive(box, pattern)


async def test_a_timeout_kills(box):
    with pytest.raises(e2b.TimeoutException):
        await sh(box, "sleep 61", timeout=0.3)
    await eventually(lambda: gone(box, "sleep 61"))


async def test_list_and_kill(box):
    handle = await box.commands.run("sleep 62 & wait", background=True, envs={"A": "b"}, cwd="/tmp")
    (listed,) = [p for p in await box.commands.list() if p.pid == handle.pid]
    assert (listed.args[-1], listed.envs, listed.cwd) == ("sleep 62 & wait", {"A": "b"}, "/tmp")
    await eventually(lambda: alive(box, "sleep 62"))
    assert await handle.kill()
    with pytest.raises(e2b.CommandExitException) as caught:
        await handle.wait()
    assert caught.value.exit_code == 137
    assert not await alive(box, "sleep 62"), "its children go with it"
    assert not await box.commands.kill(handle.pid)
    with pytest.raises(e2b.NotFoundException):
        await box.commands.connect(999999)


async def test_what_a_command_leaves_behind_goes_on(box):
    assert await sh(box, "sleep 63 & echo started") == "started\n"
    await eventually(lambda: alive(box, "sleep 63"))


async def stream_input(service, sync, pid, pieces):
    if sync:
        await service.stream_input(pid, pieces)
        return
    async with service.stream_input(pid) as stream:
        for piece in pieces:
            await stream.send(piece)


async def test_stdin(box, sync):
    assert await sh(box, "cat") == ""
    handle = await box.commands.run("cat", background=True, stdin=True)
    await handle.send_stdin("é ")
    await box.commands.send_stdin(handle.pid, b"two ")
    await stream_input(box.commands, sync, handle.pid, [b"three ", b"x" * 300000])
    await handle.close_stdin()
    assert (await handle.wait()).stdout == "é two three " + "x" * 300000


async def test_reconnect(box):
    first = await box.commands.run("read a; echo got $a; cat", background=True, stdin=True)
    await first.disconnect()
    second = await box.commands.connect(first.pid)
    await box.commands.send_stdin(first.pid, "it\n")
    await box.commands.close_stdin(first.pid)
    assert (await second.wait()).stdout == "got it\n"


async def test_a_terminal(box, sync):
    screen = bytearray()
    listen = {} if sync else {"on_data": screen.extend}
    size = e2b.PtySize(rows=30, cols=100)
    first = await box.pty.create(size, cwd="/tmp", envs={"A": "b"}, **listen)
    await first.disconnect()
    handle = await box.pty.connect(first.pid, **listen)
    ended = asyncio.ensure_future(handle.wait(on_pty=screen.extend) if sync else handle.wait())
    await box.pty.send_stdin(handle.pid, b'echo "$(stty size) $PWD $A $TERM"\n')
    await eventually(lambda: b"30 100 /tmp b xterm" in screen)
    await box.pty.resize(handle.pid, e2b.PtySize(rows=40, cols=120))
    await box.pty.send_stdin(handle.pid, b"stty size; sleep 64\n")
    await eventually(lambda: alive(box, "sleep 64"))
    await stream_input(box.pty, sync, handle.pid, [b"\x03"])
    await eventually(lambda: gone(box, "sleep 64"))
    await box.pty.send_stdin(handle.pid, b"exit 7\n")
    with pytest.raises(e2b.CommandExitException) as caught:
        await ended
    assert caught.value.exit_code == 7
    assert b"40 120" in screen

    other = await box.pty.create(size, **listen)
    assert await box.pty.kill(other.pid)
    assert not await box.pty.kill(other.pid)
    await other.disconnect()


async def test_git_in_the_sandbox(box, folder):
    git, origin = box.git, folder + ".git"
    await git.init(origin, bare=True, initial_branch="main")
    await git.init(folder, initial_branch="main")
    await git.configure_user("Ada", "ada@example.invalid")
    await git.set_config("pull.rebase", "false", scope="local", path=folder)
    assert await git.get_config("user.name") == "Ada"
    await box.files.write(folder + "/a", "one")
    await git.add(folder)
    assert [(f.name, f.staged) for f in (await git.status(folder)).file_status] == [("a", True)]
    await git.commit(folder, "Add a")
    await git.create_branch(folder, "side")
    assert (await git.branches(folder)).current_branch == "side"
    await git.checkout_branch(folder, "main")
    await git.delete_branch(folder, "side")
    await git.remote_add(folder, "origin", origin)
    assert await git.remote_get(folder, "origin") == origin
    await git.push(folder, remote="origin", branch="main")
    await git.commit(folder, "Nothing", allow_empty=True)
    await git.reset(folder, mode="hard", target="HEAD~")
    await box.files.write(folder + "/a", "two")
    await git.restore(folder, ["a"])
    await git.pull(folder)
    status = await git.status(folder)
    assert (status.is_clean, status.ahead, status.upstream) == (True, 0, "origin/main")


async def test_git_through_the_gateway(box, folder):
    url = "https://a.test/git/project.git"
    with pytest.raises(e2b.GitAuthException):
        await box.git.clone(url, folder)
    await box.git.dangerously_authenticate("mock", os.environ["MOCK_TOKEN"], host="a.test")
    await box.git.clone(url, folder)
    assert await box.files.read(folder + "/README") == "hello from git\n"
