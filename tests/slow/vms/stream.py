"""Joins its input and output to a VM's stream. Run it on the lab's network: stream.py KUBECONFIG NAMESPACE VM PART."""

import asyncio
import base64
import ssl
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import yaml
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed


async def main(kubeconfig, namespace, name, part):
    config = yaml.safe_load(Path(kubeconfig).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    with tempfile.NamedTemporaryFile(buffering=0) as both:
        both.write(b"".join(base64.b64decode(user[f"client-{each}-data"]) for each in ("certificate", "key")))
        tls.load_cert_chain(both.name)
    path = f"/apis/subresources.kubevirt.io/v1/namespaces/{namespace}/virtualmachineinstances/{name}/{part}"
    options = {"ssl": tls, "server_hostname": cluster["tls-server-name"], "proxy": None, "open_timeout": 60}
    url = cluster["server"].replace("https", "wss") + path
    typed = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(typed), sys.stdin)
    async with connect(url, subprotocols=["plain.kubevirt.io"], **options) as stream:

        async def send():
            with suppress(ConnectionClosed):
                while data := await typed.read(65536):
                    await stream.send(data)
                await stream.close()

        sending = asyncio.create_task(send())
        with suppress(ConnectionClosed):
            async for data in stream:
                sys.stdout.buffer.write(data)
                sys.stdout.flush()
        sending.cancel()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
