"""The least that a webhook can do on aiohttp, uvloop and orjson: allow, with the request's UID."""

import ssl
import sys

import orjson
import uvloop
from aiohttp import web


async def allow(request):
    review = orjson.loads(await request.read())
    review["response"] = {"uid": review.pop("request")["uid"], "allowed": True}
    return web.Response(body=orjson.dumps(review), content_type="application/json")


async def ready(_):
    return web.Response()


if __name__ == "__main__":
    port, certificate, key = sys.argv[1:]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    app = web.Application()
    app.add_routes([web.post("/mutate", allow), web.get("/readyz", ready)])
    web.run_app(
        app, host="127.0.0.1", port=int(port), ssl_context=tls, access_log=None, loop=uvloop.new_event_loop()
    )
