"""Drives the stand-in with Microsoft's client, and prints what that client saw as JSON.

Usage: official_client.py CONNECTION_STRING HUB HTTP_URL CA_FILE [PROXY_URL]

With a proxy, the client uses WebSockets through it.
"""

import json
import sys
import time
import urllib.parse
import urllib.request
from typing import Any

from azure.core.credentials import AccessToken
from azure.eventhub import EventData, EventHubProducerClient, TransportType
from azure.eventhub._pyamqp import _connection
from azure.eventhub.exceptions import EventHubError

connection_string, hub, http_url, ca_file, *proxy_url = sys.argv[1:]
host, port = connection_string.split("/")[2].split(":")
# Over TLS the client ignores the endpoint's port, and has no option for it.
_connection.SECURE_PORT = int(port)
OPTIONS: dict[str, Any] = {"connection_verify": ca_file, "retry_total": 0}
for proxy in map(urllib.parse.urlsplit, proxy_url):
    OPTIONS["transport_type"] = TransportType.AmqpOverWebsocket
    OPTIONS["custom_endpoint_address"] = f"wss://{host}:{port}"
    OPTIONS["http_proxy"] = {
        "proxy_hostname": proxy.hostname,
        "proxy_port": proxy.port,
        "username": proxy.username,
        "password": urllib.parse.unquote(proxy.password or ""),
    }
loopback = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class ManagedIdentity:
    """Asks the stand-in's mock of the metadata service."""

    def get_token(self, scope: str, **_: object) -> AccessToken:
        query = f"api-version=2018-02-01&resource={scope.removesuffix('/.default').rstrip('/')}"
        url = f"{http_url}/metadata/identity/oauth2/token?{query}"
        answer = json.load(
            loopback.open(urllib.request.Request(url, headers={"Metadata": "true"}))
        )
        return AccessToken(
            answer["access_token"], int(time.time()) + int(answer["expires_in"])
        )


def producer(text: str = connection_string, **options: Any) -> EventHubProducerClient:
    return EventHubProducerClient.from_connection_string(
        text, eventhub_name=hub, **OPTIONS, **options
    )


def set_hub(**settings: object) -> None:
    loopback.open(
        f"{http_url}/hubs/{hub}/settings", json.dumps(settings).encode()
    ).close()


def error_of_sending(client: EventHubProducerClient, body: str) -> str | None:
    try:
        with client:
            client.send_event(EventData(body))
    except EventHubError as error:
        return f"{type(error).__name__}: {error}"
    return None


def event(body: str) -> EventData:
    result = EventData(body)
    result.properties = {"name": body}
    return result


def ignore(*_: object) -> None:
    pass


def main() -> None:
    seen: dict[str, object] = {}
    with producer() as client:
        seen["partitions"] = client.get_partition_ids()
        seen["limit"] = client.create_batch().max_size_in_bytes
        client.send_event(event("alone"), partition_id="1")
        client.send_batch([event("first"), event("second")], partition_id="2")
        client.send_batch([event("placed by the hub")] * 2, partition_key="12:3456")

    # A buffered producer hashes the key itself, as it expects the service to.
    with producer(buffered_mode=True, on_success=ignore, on_error=ignore) as client:
        client.send_event(event("placed by the client"), partition_key="12:3456")

    entra = EventHubProducerClient(host, hub, ManagedIdentity(), **OPTIONS)
    seen["entra"] = error_of_sending(entra, "by token")

    wrong_key = connection_string.replace("SharedAccessKey=", "SharedAccessKey=x")
    seen["wrong key"] = error_of_sending(producer(wrong_key), "refused")
    set_hub(outcome="busy")
    seen["busy"] = error_of_sending(producer(), "refused")
    set_hub(outcome="accepted", maxBytes=1000, advertisedBytes=100_000)
    seen["too large"] = error_of_sending(producer(), "refused" * 1000)
    json.dump(seen, sys.stdout)


main()
