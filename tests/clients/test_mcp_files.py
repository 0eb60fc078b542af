"""file_edit, and images."""

import asyncio
import base64

from mcp_client import connect

BOM = b"\xef\xbb\xbf"

# The file, old_text, new_text, and the file afterwards or a part of the refusal.
EDITS = [
    (b"a\nb\nc\n", "a\nb", "$1 \\0 &\né", "$1 \\0 &\né\nc\n".encode()),
    (b"a\nb", "b", "c\nd", b"a\nc\nd"),
    (b"a", "a", "", b""),
    (BOM + b"a\r\nb\r\nc", "a\nb\n", "x\ny\n", BOM + b"x\r\ny\r\nc"),
    (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
    (b"a\r\nb\nc\r\n", "b", "x\ny", b"a\r\nx\ny\nc\r\n"),
    (b"a\rb\r", "a\nb", "x\ny\nz", b"x\ry\rz\r"),
    (b"caf\xe9 = 1\n", "= 1", "= 2", b"caf\xe9 = 2\n"),
    (b"caf\xe9 = 1\n", "1", "é", "not UTF-8"),
    ("a = 1\r\n".encode("utf-16"), "1", "2", "UTF-16"),
    (b"a\r\nb\r\na\r\n", "a", "x", "lines 1 and 3"),
    (b"aaa", "aa", "x", "more than one place"),
    (b"\ta\n", " a", "x", "is not in it"),
    (b"", "a", "x", "is not in it"),
    (b"a", "", "x", "at least 1"),
]


class File:
    def __init__(self, tools, sandbox, path):
        self.tools = tools
        self.place = {"sandbox_id": sandbox, "path": path}

    async def write(self, data):
        content = base64.b64encode(data).decode()
        await self.tools("file_write", **self.place, content=content, encoding="base64")

    async def read(self):
        result = await self.tools("file_read", **self.place)
        content = result["content"]
        return base64.b64decode(content) if result["encoding"] == "base64" else content.encode()

    def edit(self, old, new, **more):
        return self.tools("file_edit", **self.place, old_text=old, new_text=new, **more)

    def refused(self, old, new, **more):
        return self.tools.refused("file_edit", **self.place, old_text=old, new_text=new, **more)


def test_an_edit_changes_only_what_it_names(served):
    async def scenario():
        async with connect(served) as tools:
            sandbox = await tools.create()
            file = File(tools, sandbox, "f")
            for before, old, new, after in EDITS:
                await file.write(before)
                if isinstance(after, str):
                    assert after in await file.refused(old, new)
                    assert await file.read() == before
                else:
                    await file.edit(old, new)
                    assert await file.read() == after

            await file.write(b"a\r\nb a\n")
            assert (await file.edit("a", "a\na", replace_all=True))["replacements"] == 2
            assert await file.read() == b"a\r\na\r\nb a\na\n"
            await file.write(b"abcdef")
            await asyncio.gather(*(file.edit(one, one.upper()) for one in "abcdef"))
            assert await file.read() == b"ABCDEF"

            await file.write(b"a" * 9000)
            assert "grow past" in await file.refused("a", "b" * 9000, replace_all=True)
            await tools.sh(sandbox, "truncate -s 17M f")
            assert "limit of 16M" in await file.refused("a", "b")
            assert "not a regular file" in await File(tools, sandbox, "/tmp").refused("a", "b")
            assert "absent" in await File(tools, sandbox, "absent").refused("a", "b")

            await tools.sh(sandbox, "echo a | sudo install -g sudo -m 4750 /dev/stdin r; ln -s r l")
            link, state = File(tools, sandbox, "l"), "stat -c '%U:%G %a' r; cat r; readlink l"
            await link.edit("a", "b")
            assert await tools.sh(sandbox, state) == "root:sudo 4750\nb\nr\n"
            await link.write(b"control")
            assert (await tools.sh(sandbox, state)).startswith("user:user")

    asyncio.run(scenario())


def test_an_image_is_shown_whole_whatever_the_cap_on_output(served):
    starts = {
        "image/png": b"\x89PNG\r\n\x1a\n",
        "image/jpeg": b"\xff\xd8\xff\xe0",
        "image/gif": b"GIF89a",
        "image/webp": b"RIFF\n\0\0\0WEBP",
    }

    async def scenario():
        async with connect(served, "--max-output", "1K") as tools:
            sandbox = await tools.create()
            file = File(tools, sandbox, "picture")

            async def shown(**more):
                (block,) = (await tools.client.call_tool("file_read", file.place | more)).content
                return block

            for data in (b"GIF89a is a format", b"\xff" * 9):
                await file.write(data)
                assert (await shown()).type == "text"
            for kind, start in starts.items():
                data = start + bytes(range(256)) * 8
                await file.write(data)
                image = await shown()
                assert (image.mime_type, base64.b64decode(image.data)) == (kind, data)
                assert await file.read() == data[:768]
            assert (await shown(offset=768)).type == "text"
            await tools.sh(sandbox, "truncate -s 3145729 picture")
            assert "limit for an image is 3145728" in (await shown()).text

    asyncio.run(scenario())
