"""What berm doesn't do answers 501, and says so. e2b.test.mjs ends with the same for npm."""

import e2b
import pytest
from conftest import Awaited


async def test_each_says_so(sdk, sync, box):
    def pick(name):
        return Awaited(getattr(e2b, name)) if sync else getattr(e2b, "Async" + name)

    async def snapshots():
        paginator = (box.sync if sync else box).list_snapshots()
        await (Awaited(paginator) if sync else paginator).next_items()

    for what, call in [
        ("pausing", box.pause),
        ("pausing", lambda: box.set_paused_retention(86400)),
        ("pausing", lambda: sdk.create(lifecycle={"on_timeout": "pause"})),
        ("forking", box.fork),
        ("snapshots", box.create_snapshot),
        ("snapshots", snapshots),
        ("templates' tags", lambda: pick("Template").build(e2b.Template().from_base_image(), "a:v1")),
        ("volumes", lambda: pick("Volume").create("one")),
        ("volumes", lambda: sdk.create(volume_mounts={"/data": "one"})),
        ("E2B's stored secrets", lambda: pick("Secret").create("one", "value")),
        ("E2B's gateway", lambda: sdk.create(mcp={"duckduckgo": {}})),
    ]:
        with pytest.raises(Exception, match="berm doesn't support " + what):
            await call()
    assert await box.is_running()
