"""The control plane, and the operator's ceiling."""

import os
from datetime import UTC, datetime, timedelta

import e2b
import e2b_code_interpreter
import pytest
from conftest import eventually, sh

TOKEN = os.environ["MOCK_TOKEN"]


async def seconds_left(box):
    return ((await box.get_info()).end_at - datetime.now(UTC)).total_seconds()


async def test_a_sandboxs_life(sdk, create):
    box = await create(timeout=100, metadata={"k": "v"}, envs={"A": "é b"}, memory_mb=256)
    info = await sdk.get_info(box.sandbox_id)
    assert (info.sandbox_id, info.template_id, info.metadata) == (box.sandbox_id, "base", {"k": "v"})
    assert (info.state, info.cpu_count, info.memory_mb) == (e2b.SandboxState.RUNNING, 2, 256)
    assert info.lifecycle["on_timeout"] == "kill"
    assert 70 < await seconds_left(box) <= 100

    again = await sdk.connect(box.sandbox_id, timeout=10)
    assert await sh(again, "echo $A $E2B_SANDBOX_ID") == f"é b {box.sandbox_id}\n"
    assert await seconds_left(box) > 70, "connect never shortens"
    await box.connect(timeout=200)
    assert 170 < await seconds_left(box) <= 200
    await box.set_timeout(60)
    assert 30 < await seconds_left(box) <= 60
    await sdk.set_timeout(box.sandbox_id, 86400)
    assert (await box.get_info()).end_at - info.started_at == timedelta(hours=1), "the lifetime"

    sleeper = await box.commands.run("sleep 60", background=True)
    assert await box.is_running()
    assert await sdk.kill(box.sandbox_id)
    assert not await box.is_running()
    assert not await box.kill()
    for call in (box.get_info, box.connect, box.get_metrics, lambda: box.set_timeout(5)):
        with pytest.raises(e2b.SandboxNotFoundException):
            await call()
    for call in (sleeper.wait, lambda: sh(box, "true"), lambda: box.files.read("x")):
        with pytest.raises(e2b.SandboxNotRunningException):
            await call()


async def test_it_ends_at_its_timeout(create):
    box = await create()
    await box.set_timeout(0)

    async def ended():
        return not await box.is_running()

    await eventually(ended)


async def test_lists_filter_and_page(sdk, sync, create):
    tag = {"odd key&": f"é 100% a+b=c&d%20 {sync}"}
    boxes = [await create(metadata={**tag, "n": str(n)}) for n in range(3)]
    ids = [box.sandbox_id for box in boxes]

    async def pages(limit=None, order=None, **query):
        query = e2b.SandboxQuery(**{"metadata": tag, **query})
        paginator, found = sdk.list(query=query, limit=limit, order=order), []
        while paginator.has_next:
            found.append([info.sandbox_id for info in await paginator.next_items()])
        return found

    assert await pages(limit=2) == [[ids[2], ids[1]], [ids[0]]]
    assert await pages(limit=1, order="asc") == [[one] for one in ids]
    assert await pages(metadata={**tag, "n": "1"}) == [[ids[1]]]
    assert await pages(started_after=(await boxes[2].get_info()).started_at) == [[ids[2]]]
    assert await pages(state=[e2b.SandboxState.RUNNING], template="base") == [ids[::-1]]
    assert await pages(state=[e2b.SandboxState.PAUSED]) == [[]]
    assert await pages(template="code-interpreter-v1") == [[]]


async def test_a_repeated_create_is_one_sandbox(sync, create):
    first, second = [await create(idempotency_key=f"once-{sync:d}") for _ in range(2)]
    assert first.sandbox_id == second.sandbox_id


async def test_metrics(create):
    box = await create()
    await box.files.write("big", bytes(4 << 20))

    async def counted():
        return [m for m in await box.get_metrics() if m.disk_used >= 4 << 20]

    last = (await eventually(counted))[-1]
    assert (last.cpu_count, last.mem_total, last.disk_total) == (2, 512 << 20, 128 << 20)
    assert 0 <= last.mem_used < last.mem_total
    assert await box.get_metrics(end=datetime.now(UTC) - timedelta(hours=1)) == []


async def test_context_managers_kill(sync):
    if sync:
        with e2b_code_interpreter.Sandbox.create("base") as box:
            assert box.is_running()
        assert not box.is_running()
    else:
        async with await e2b_code_interpreter.AsyncSandbox.create("base") as box:
            assert await box.is_running()
        assert not await box.is_running()


async def test_refusals_say_why(create):
    with pytest.raises(e2b.AuthenticationException):
        await create(api_key="e2b_" + "0" * 40)
    for options, reason in [
        ({"template": "nowhere"}, 'no template "nowhere"'),
        ({"network": {"allow_out": ["a.test", "c.test"]}}, "403.*doesn't allow c.test"),
        ({"network": {"rules": {"c.test": [{"transform": {"headers": {"A": "b"}}}]}}}, "403.*c.test"),
        ({"network": {"egress_proxy": {"address": "c.test:1080"}}}, "403.*proxy"),
        ({"memory_mb": 1024}, "403.*limits.memory"),
        ({"cpu_count": 4}, "403.*limits.cpus"),
    ]:
        with pytest.raises(e2b.SandboxException, match=reason):
            await create(**options)


async def reachable(box):
    script = "for h in a b c; do curl -sfo /dev/null https://$h.test/ && printf $h; done; true"
    return await sh(box, script)


async def test_the_network_only_narrows(create):
    box = await create(allow_internet_access=False)
    assert await reachable(box) == ""
    assert (await box.get_info()).allow_internet_access is False
    await box.update_network({"allow_internet_access": True})
    assert await reachable(box) == "ab", "the internet is the ceiling's list"
    await box.update_network({"allow_out": ["b.test"]})
    with pytest.raises(e2b.SandboxException, match="403.*c.test"):
        await box.update_network({"allow_out": ["a.test", "c.test"]})
    assert await reachable(box) == "b"
    await box.update_network({"allow_out": ["a.test"], "deny_out": [e2b.ALL_TRAFFIC]})
    assert await reachable(box) == "a"
    network = (await box.get_info()).network
    assert (network["allow_out"], network["deny_out"]) == (["a.test"], [e2b.ALL_TRAFFIC])


async def test_a_header_is_added_on_the_way_out(create):
    rule = {"transform": {"headers": {"Authorization": f"Bearer {TOKEN}"}}}
    box = await create(network={"rules": {"a.test": [rule]}})
    assert "succeeded" in await sh(box, "curl -s -d amount=1 https://a.test/v1/refunds")
    assert "wrong token" in await sh(box, "curl -s -d amount=1 https://b.test/v1/refunds")
    assert await sh(box, "curl -s https://a.test/echo") == "Bearer berm-redacted\n"
    hidden = {"transform": {"headers": {"Authorization": "(hidden)"}}}
    assert (await box.get_info()).network["rules"] == {"a.test": [hidden]}
