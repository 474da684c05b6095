"""Volumes. volumes.test.mjs has the same for npm."""

import io
import os

import e2b
import pytest
import pytest_asyncio
from conftest import Awaited, sh


@pytest.fixture
def volumes(sync):
    return Awaited(e2b.Volume) if sync else e2b.AsyncVolume


@pytest_asyncio.fixture(loop_scope="session")
async def volume(volumes, sync):
    made = await volumes.create("work")
    yield Awaited(made) if sync else made
    await volumes.destroy(made.volume_id)


async def test_volume_life(volumes, volume, sync):
    listed = volumes.list() if sync else await volumes.list()
    assert [(v.volume_id, v.name) for v in listed] == [(volume.volume_id, "work")]
    assert (await volumes.connect(volume.volume_id)).token == volume.token
    for name, why in [("work", "409"), ("../up", "400")]:
        with pytest.raises(e2b.VolumeException, match=why):
            await volumes.create(name)
    assert await volumes.destroy(volume.volume_id)
    assert not await volumes.destroy(volume.volume_id)
    with pytest.raises(e2b.NotFoundException):
        await volumes.connect(volume.volume_id)


async def test_volume_content(volume):
    blob = os.urandom(3 << 20)
    made = await volume.write_file("/a/b/blob é", io.BytesIO(blob), mode=0o600, uid=1000)
    assert (made.name, made.path, made.size, made.mode) == ("blob é", "/a/b/blob é", 3 << 20, 0o600)
    assert await volume.read_file("/a/b/blob é", format="bytes") == blob
    await volume.write_file("note", "one")
    await volume.write_file("note", "two")
    assert await volume.read_file("note") == "two"
    assert (await volume.update_metadata("note", mode=0o755)).mode == 0o755
    assert (await volume.make_dir("/c/d", force=True)).type == e2b.VolumeFileType.DIRECTORY
    assert [e.path for e in await volume.list("/")] == ["/a", "/c", "/note"]
    assert [e.path for e in await volume.list("/a", depth=2)] == ["/a/b", "/a/b/blob é"]
    for why, call in [
        ("409", lambda: volume.write_file("note", "three", force=False)),
        ("409", lambda: volume.make_dir("/c")),
        ("not found", lambda: volume.make_dir("/e/f")),
        ("not found", lambda: volume.read_file("/absent")),
        ("uid and gid", lambda: volume.update_metadata("note", uid=0)),
    ]:
        with pytest.raises(Exception, match=why):
            await call()
    assert await volume.exists("/a/b")
    await volume.remove("/a")
    assert not await volume.exists("/a/b")


async def test_volume_outlives_its_sandbox(volume, create):
    await volume.write_file("in/run.sh", "#!/bin/sh\necho ran", mode=0o755)
    first = await create(volume_mounts={"/mnt/data": "work"})
    assert (await first.get_info()).volume_mounts == [{"name": "work", "path": "/mnt/data"}]
    await sh(first, "cd /mnt/data; in/run.sh >out; rm -r in")
    assert await volume.read_file("out") == "ran\n"
    with pytest.raises(Exception, match=first.sandbox_id):
        await create(volume_mounts={"/data": "work"})
    await sh(first, "cd /mnt/data; umask 077; echo root >roots", user="root")
    await first.kill()

    second = await create(volume_mounts={"/data": "work"})
    assert await sh(second, "cd /data; ls; cat roots") == "out\nroots\nroot\n"
    await second.kill()


async def test_volume_keeps_links_of_every_kind(volume, create):
    first = await create(volume_mounts={"/mnt/data": "work"})
    await sh(first, "cd /mnt/data; /usr/bin/python3 -m venv --without-pip venv; echo one >a; ln a b; ln -s /etc/passwd out")
    await first.kill()
    with pytest.raises((e2b.VolumeException, e2b.NotFoundException)):
        await volume.read_file("out")

    second = await create(volume_mounts={"/mnt/data": "work"})
    look = "cd /mnt/data; venv/bin/python -c 'import sys; print(sys.prefix)'; echo two >>a; cat b; readlink out"
    assert await sh(second, look) == "/mnt/data/venv\none\ntwo\n/etc/passwd\n"
    await second.kill()


async def test_volume_through_a_pause(volume, create):
    box = await create(volume_mounts={"/mnt/data": "work"})
    await sh(box, "echo before >/mnt/data/note")
    await box.pause(mode="filesystem")
    assert await volume.read_file("note") == "before\n"
    await volume.write_file("note", "meanwhile\n")
    await box.connect()
    await sh(box, "echo after >>/mnt/data/note")
    assert await volume.read_file("note") == "meanwhile\nafter\n"
    await box.kill()
