"""Serve an echo, and talk to it through the proxy, both with aiohttp."""

import asyncio
import socket

import aiohttp
from aiohttp import web


async def echo(request: web.Request) -> web.WebSocketResponse:
    peer = web.WebSocketResponse()
    await peer.prepare(request)
    await peer.send_str(request.headers["User-Agent"])
    async for message in peer:
        await peer.send_bytes(message.data)
    return peer


async def main() -> None:
    app = web.Application()
    app.router.add_get("/feed", echo)
    runner = web.AppRunner(app)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()

    url = f"ws://a.test:{listener.getsockname()[1]}/feed"
    sent = bytes(range(256)) * 4096
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as feed:
        print(await feed.receive_str())
        await feed.send_bytes(sent)
        print("echoed" if await feed.receive_bytes() == sent else "changed")
    print(feed.close_code)
    await runner.cleanup()


asyncio.run(main())
