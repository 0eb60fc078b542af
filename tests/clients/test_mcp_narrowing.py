"""A call's network and size can be narrower than the server's flags, and never wider."""

import asyncio

from mcp_client import connect

MIB = 1 << 20


def network(served, sandbox):
    policy = served.inspect(sandbox)["network"]
    served("rm", "-f", sandbox)
    return policy["mode"], policy["allow"], policy.get("inherited", False)


def test_rules(served):
    flags = ("--allow", "*.a.test,b.test:443,10.1.0.0/16")
    within = ["x.a.test:80", "*.x.a.test", "B.test:443", "10.1.0.0/16:5432"]
    beyond = ["a.test", "xa.test", "b.test", "*.b.test:443", "*:443", "10.0.0.0/8", "10.1.0.1"]

    async def scenario():
        async with connect(served, *flags) as tools:
            for rule in beyond:
                refusal = await tools.refused("sandbox_run", command=":", allow=[*within, rule])
                assert f"cannot allow '{rule}'" in refusal and "b.test:443" in refusal
            assert "scheme" in await tools.refused("sandbox_create", allow=["http://b.test"])
            assert "either" in await tools.refused("sandbox_create", allow=within, network=False)
            sandbox = await tools.create(allow=within)
            await tools("snapshot_create", sandbox_id=sandbox, name="s")
            for made, rules in (
                (sandbox, within),
                (await tools.create(snapshot="s"), within),
                (await tools.create(snapshot="s", allow=[]), []),
                (await tools.create(snapshot="s", network=True), flags[1].split(",")),
            ):
                assert network(served, made) == ("none", rules, False)

        async with connect(served, network="public") as tools:
            for rule in ("127.0.0.1:9", "10.0.0.0/8"):
                assert "any host name" in await tools.refused("sandbox_create", allow=[rule])
            narrowed = await tools.create(allow=["c.test"])
            assert network(served, narrowed) == ("none", ["c.test"], False)

    asyncio.run(scenario())


def test_the_snapshot_in_from_bounds_the_rules_and_the_size(served):
    source = served("create", "--allow", "*.a.test,127.0.0.1:9", "--cpus", "1", "--memory", "512M")
    served("snapshot", "create", source, "bounds")

    async def scenario():
        async with connect(served, "--from", "bounds", network=None) as tools:
            for rule in ("b.test", "127.0.0.1:9"):
                assert "cannot allow" in await tools.refused("sandbox_create", allow=[rule])
            assert "at most 1" in await tools.refused("sandbox_create", cpus=2)
            narrowed = await tools.create(allow=["x.a.test"])
            assert network(served, narrowed) == ("none", ["x.a.test"], True)

    try:
        asyncio.run(scenario())
    finally:
        served("snapshot", "rm", "bounds")


def test_sizes(served):
    smaller = {"cpus": 1, "memory_mib": 512, "disk_mib": 1024}

    async def scenario():
        async with connect(served, "--memory", "768M") as tools:
            for name, largest in (("cpus", 2), ("memory_mib", 768), ("disk_mib", 10240)):
                for size in (largest + 1, 1 << 62):
                    refusal = await tools.refused("sandbox_create", **{name: size})
                    assert f"at most {largest}" in refusal
            sandbox = await tools.create(**smaller)
            await tools("snapshot_create", sandbox_id=sandbox, name="s")
            for one in map(served.inspect, (sandbox, await tools.create(snapshot="s"))):
                sizes = [one["cpus"], one["memory_bytes"] // MIB, one["disk_bytes"] // MIB]
                assert sizes == list(smaller.values())
            assert "keeps its vCPUs" in await tools.refused("sandbox_create", snapshot="s", cpus=2)

    asyncio.run(scenario())
