"""The web process's ASGI application: the middleware in front of Django, and the routes of WebSockets."""

import os
import warnings
from typing import Any

import django
from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path, re_path

from config.handler import OneThreadHandler

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
# WhiteNoise reads our few small static files synchronously.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
django.setup(set_prefix=False)
django_application = OneThreadHandler()

from apps.agents_api.streams import EventStreamMiddleware  # noqa: E402  (these need Django to be set up)
from apps.control_api.executor_socket import ExecutorSocket  # noqa: E402
from apps.core.request_limits import RequestLimits  # noqa: E402
from apps.core.request_rate import RequestRate  # noqa: E402
from apps.dashboard.sockets import socket_application  # noqa: E402
from apps.launcher.liveness import Liveness  # noqa: E402
from apps.previews.middleware import PreviewMiddleware  # noqa: E402
from apps.sealing.key_server import KeyServer  # noqa: E402

# A request passes these from left to right.
http_application = Liveness(KeyServer(RequestRate(RequestLimits(EventStreamMiddleware(django_application)))))
# These two are `Any` because Django's types take `path` to be only for views.
executor_sockets: Any = RequestRate(ExecutorSocket.as_asgi())  # an executor's messages have flow control instead
page_sockets: Any = RequestRate(socket_application, counts_messages=True)
sockets = URLRouter([path("executor/<str:run_id>/", executor_sockets), re_path("", page_sockets)])
application = PreviewMiddleware(ProtocolTypeRouter({"http": http_application, "websocket": sockets}))
