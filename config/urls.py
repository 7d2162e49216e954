from django.urls import include, path

from apps.agents_api.routes import api as agents_api
from apps.control_api.health import readyz
from apps.control_api.metrics import metrics
from apps.control_api.routes import api as control_api

urlpatterns = [
    path("v1/", agents_api.urls),
    path("api/v1/", control_api.urls),
    path("readyz", readyz),
    path("metrics", metrics),
    path("", include("apps.dashboard.urls")),
]

handler400 = "apps.dashboard.errors.bad_request"
handler404 = "apps.dashboard.errors.not_found"
handler500 = "apps.dashboard.errors.server_error"
