"""The peer for the fan-out: Channels' stock consumer on the pubsub layer. A POST's body goes to every socket."""

import os

from channels.generic.http import AsyncHttpConsumer
from channels.generic.websocket import AsyncWebsocketConsumer
from channels.routing import ProtocolTypeRouter
from django.conf import settings

CONFIG = {"hosts": [{"address": os.environ["REDIS_URL"], "socket_timeout": None}], "prefix": "stock"}
settings.configure(
    CHANNEL_LAYERS={"default": {"BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer", "CONFIG": CONFIG}}
)


class Watcher(AsyncWebsocketConsumer):
    groups = ["run"]

    async def event(self, message):
        await self.send(message["text"])


class Publisher(AsyncHttpConsumer):
    async def handle(self, body):
        await self.channel_layer.group_send("run", {"type": "event", "text": body.decode()})
        await self.send_response(204, b"")


application = ProtocolTypeRouter({"http": Publisher.as_asgi(), "websocket": Watcher.as_asgi()})
