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

from apps.agents_api.streams import EventStreams  # noqa: E402  (these need Django to be set up)
from apps.control_api.executor_socket import ExecutorSocket  # noqa: E402
from apps.core.request_limits import RequestLimits  # noqa: E402
from apps.core.request_rate import RequestRate  # noqa: E402
from apps.dashboard.sockets import socket_application  # noqa: E402
from apps.launcher.liveness import Liveness  # noqa: E402
from apps.previews.front import Previews  # noqa: E402
from apps.sealing.key_server import KeyServer  # noqa: E402

requests = Liveness(KeyServer(RequestRate(RequestLimits(EventStreams(django_application)))))
# Django's types take `path` to be only for views.
executors: Any = RequestRate(ExecutorSocket.as_asgi())  # its messages have flow control instead
pages: Any = RequestRate(socket_application, counts_messages=True)
sockets = URLRouter([path("executor/<str:run_id>/", executors), re_path("", pages)])
application = Previews(ProtocolTypeRouter({"http": requests, "websocket": sockets}))
