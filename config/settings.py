"""Settings come from the environment; docs/configuration.md describes each."""

import gc
import re
import ssl
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from csp.constants import NONE, SELF
from django.core.exceptions import ImproperlyConfigured

from apps.core.data_folder import DataFolder
from apps.core.logs import is_not_client_disconnect, is_not_readiness_probe
from apps.core.postgres import POOL_SIZE, SessionConnection
from apps.core.preview_domain import preview_url
from config.variables import address, certificate_file, env, positive_number, web_addresses

# With the default of 700, collecting takes much of the time that a process needs to import its libraries.
gc.set_threshold(50_000)

# Sandgate's own

DATA = DataFolder.open(env.str("SANDGATE_DATA_DIR", ""))
# Set only on a worker whose data folder is not the web process's, and so holds no keys.
WEB_URL = address("SANDGATE_WEB_URL", "http://", "https://").rstrip("/")
PUBLIC_URL = (address("SANDGATE_PUBLIC_URL", "http://", "https://") or WEB_URL or DATA.served_url()).rstrip("/")
EXTERNAL_DATABASE_URL = address("DATABASE_URL", "postgres://", "postgresql://")
EXTERNAL_REDIS_URL = address("REDIS_URL", "redis://", "rediss://", "unix://")
REDIS_URL = EXTERNAL_REDIS_URL or f"unix://{DATA.redis_socket}"
WORKER_TOKEN = env.str("SANDGATE_WORKER_TOKEN", "").strip()
WORKER_TOKEN_FILE = env.str("SANDGATE_WORKER_TOKEN_FILE", "")
if WORKER_TOKEN and WORKER_TOKEN_FILE:
    raise ImproperlyConfigured("Set SANDGATE_WORKER_TOKEN or SANDGATE_WORKER_TOKEN_FILE, not both.")
if WEB_URL and WEB_URL.count("/") > 2:
    raise ImproperlyConfigured("SANDGATE_WEB_URL must look like https://host[:port], with no path.")
if WEB_URL and not (EXTERNAL_DATABASE_URL and EXTERNAL_REDIS_URL and (WORKER_TOKEN or WORKER_TOKEN_FILE)):
    raise ImproperlyConfigured(
        "SANDGATE_WEB_URL needs DATABASE_URL, REDIS_URL and SANDGATE_WORKER_TOKEN. "
        "`sandgate worker_token` prints the token on the web process's machine."
    )
MODEL_BASE_URL = address("SANDGATE_MODEL_BASE_URL", "http://", "https://")
MODEL_API_KEY = env.str("SANDGATE_MODEL_API_KEY", "")
MODEL_API = env.str("SANDGATE_MODEL_API", "") or "responses"
if MODEL_API not in ("responses", "chat", "messages"):
    raise ImproperlyConfigured(f"SANDGATE_MODEL_API must be 'responses', 'chat' or 'messages', not {MODEL_API!r}.")
MODEL_REGION = env.str("SANDGATE_MODEL_REGION", "").strip()[:50]
_retention = env.str("SANDGATE_MODEL_RETENTION_DAYS", "").strip()
if _retention and not _retention.isdecimal():
    raise ImproperlyConfigured(f"SANDGATE_MODEL_RETENTION_DAYS must be a whole number, not {_retention!r}.")
MODEL_RETENTION_DAYS = int(_retention) if _retention else None
REGION = env.str("SANDGATE_REGION", "").strip()[:50]
LEASE_SECONDS = positive_number("SANDGATE_LEASE_SECONDS", 30)
WORKER_THREADS = positive_number("SANDGATE_WORKER_THREADS", 32)
SANDBOX_MEMORY_BYTES = positive_number("SANDGATE_MEMORY_MB", 2048) * 2**20
SANDBOX_PROCESSES = positive_number("SANDGATE_PROCESSES", 512)
DOCKER_HOST = env.str("DOCKER_HOST", "") or "unix:///var/run/docker.sock"
GUEST_DIR = Path(env.str("SANDGATE_GUEST_DIR", "") or DATA.root / "guest").resolve()
MICROVM_ACCELERATOR = env.str("SANDGATE_MICROVM_ACCELERATOR", "") or "auto"
if MICROVM_ACCELERATOR not in ("auto", "kvm", "tcg"):
    raise ImproperlyConfigured(f"SANDGATE_MICROVM_ACCELERATOR must be auto, kvm or tcg, not {MICROVM_ACCELERATOR!r}.")
PROVIDERS_PYTHON = env.str("SANDGATE_PROVIDERS_PYTHON", "") or sys.executable
REMOTE_SECONDS = positive_number("SANDGATE_REMOTE_SECONDS", 300)
COMMAND_SECONDS = positive_number("SANDGATE_COMMAND_SECONDS", 3600)
TOOL_SECONDS = positive_number("SANDGATE_TOOL_SECONDS", 300)
COMMAND_OUTPUT_BYTES = positive_number("SANDGATE_COMMAND_OUTPUT_MB", 8) * 2**20
RUN_OUTPUT_BYTES = positive_number("SANDGATE_RUN_OUTPUT_MB", 256) * 2**20
SNAPSHOT_BYTES = positive_number("SANDGATE_SNAPSHOT_MB", 2048) * 2**20
LOW_DISK_BYTES = positive_number("SANDGATE_LOW_DISK_MB", 1024) * 2**20
DRAIN_SECONDS = positive_number("SANDGATE_DRAIN_SECONDS", 20)
METRICS_TOKEN = env.str("SANDGATE_METRICS_TOKEN", "")
HOLD_SECONDS = positive_number("SANDGATE_HOLD_SECONDS", 120)
PUSH_BYTES = positive_number("SANDGATE_PUSH_MB", 200) * 2**20
REHEARSAL_SECONDS = positive_number("SANDGATE_REHEARSAL_SECONDS", 10)
AUTO_REVIEW_SECONDS = positive_number("SANDGATE_AUTO_REVIEW_SECONDS", 60)
EXTRA_CA_FILE = certificate_file("SANDGATE_EXTRA_CA_FILE")
REGISTRIES = web_addresses("SANDGATE_REGISTRIES")
REQUESTS_PER_MINUTE = positive_number("SANDGATE_REQUESTS_PER_MINUTE", 30_000)
MAX_BODY_BYTES = 16 * 2**20
MAX_UPLOAD_BYTES = 50 * 2**20
UPLOAD_PATHS = r"/v1/files|/runs/new/|/audit/verify/|/projects/[^/]+/templates/[^/]+/"

# Django

SECRET_KEY = DATA.secret("secret-key")
DEBUG = False
TIME_ZONE = "UTC"
USE_I18N = False
ROOT_URLCONF = "config.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "apps.launcher",
    "apps.dashboard",
    "apps.proving",
    "apps.compliance",
    "apps.operations",
    "apps.backups",
    "apps.pull_requests",
    "apps.lifecycle",
    "apps.egress",
    "apps.notifications",
    "apps.approvals",
    "apps.llm",
    "apps.backends",
    "apps.runs",
    "apps.budgets",
    "apps.project_settings",
    "apps.environments",
    "apps.policy",
    "apps.vault",
    "apps.forges",
    "apps.accounts",
    "apps.audit",
    "apps.sealing",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_htmx",
    "pgtrigger",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "apps.dashboard.submissions.middleware.handle_submissions",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "apps.core.api.wrap_refused_methods",
]

_root = Path(__file__).resolve().parent.parent
_assets = _root if (_root / "manage.py").exists() else _root / "sandgate_assets"  # a checkout, or the wheel
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["apps.dashboard.presentation"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.messages.context_processors.messages",
                "apps.dashboard.navigation.navigation",
            ],
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True

# Postgres and Redis

_database: dict[str, Any]
if EXTERNAL_DATABASE_URL:
    _database = env.db_url_config(EXTERNAL_DATABASE_URL)
else:
    _database = {"HOST": str(DATA.postgres_sockets), "PORT": 5432, "NAME": "postgres", "USER": "sandgate"}
POSTGRES_SESSION_SETTINGS = {
    # A frozen process must not keep a run's row locked for ever.
    "idle_in_transaction_session_timeout": f"{max(LEASE_SECONDS, 8)}s",
    "max_parallel_workers_per_gather": "0",  # starting one takes longer than a page's query does
}
_pool = {
    "connection_class": SessionConnection,
    "min_size": 1,
    "max_size": POOL_SIZE,
    "timeout": 10,
    "max_idle": 10,  # it closes one spare connection this often. Behind a pooler, another process may be waiting for it
}
_options = _database.get("OPTIONS", {})
DATABASES = {
    "default": {
        **_database,
        "HOST": unquote(_database["HOST"]),  # libpq spells a socket's folder as %2F…
        "ENGINE": "django.db.backends.postgresql",
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": {
            "prepare_threshold": 0,  # it applies only to apps.core.prepared
            **_options,
            "pool": _pool,
        },
    }
}
CACHES = {"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": REDIS_URL}}
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [{"address": REDIS_URL, "socket_timeout": None}]},
    }
}

# For a socket, Celery ignores `db` and would share database 0 with another installation.
_broker_url = re.sub(r"^unix://(.*[?&])db=", r"unix://\1virtual_host=", REDIS_URL)
CELERY_BROKER_URL = _broker_url.replace("unix://", "redis+socket://", 1)
# Unlike the other clients of Redis, Celery accepts any certificate unless it is told not to.
CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_REQUIRED} if REDIS_URL.startswith("rediss://") else None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULE = {
    task: {"task": task, "schedule": 2, "options": {"queue": "sweeps", "expires": 4}}
    for task in ("sweep", "comply", "prove")
}

# People

AUTH_USER_MODEL = "accounts.User"
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
PASSWORD_HASHERS = [
    "django.contrib.auth.hashers.ScryptPasswordHasher",
    "django.contrib.auth.hashers.PBKDF2PasswordHasher",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
LOGIN_URL = "/accounts/login/"
LOGOUT_REDIRECT_URL = LOGIN_URL
LOGIN_REDIRECT_URL = "/runs/"
ACCOUNT_ADAPTER = "apps.accounts.sign_in.AccountAdapter"
ACCOUNT_LOGIN_METHODS = {"username"}
ACCOUNT_SIGNUP_FIELDS = ["username*", "password1*"]
ACCOUNT_USER_MODEL_EMAIL_FIELD = None
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_PRESERVE_USERNAME_CASING = False
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_RATE_LIMITS = {"login": "60/m/ip", "login_failed": "20/m/ip,5/5m/key"}
ALLAUTH_TRUSTED_PROXY_COUNT = env.int("SANDGATE_PROXY_COUNT", 0)
ACCOUNT_DEFAULT_HTTP_PROTOCOL = PUBLIC_URL.partition(":")[0]
MFA_ADAPTER = "apps.accounts.second_factor.SecondFactorAdapter"
MFA_SUPPORTED_TYPES = ["totp", "recovery_codes"]
MFA_TOTP_ISSUER = "Sandgate"
MFA_TOTP_TOLERANCE = 1
MFA_ALLOW_UNVERIFIED_EMAIL = True

OIDC_ISSUER = address("SANDGATE_OIDC_ISSUER", "https://", "http://127.0.0.1:", "http://localhost:")
OIDC_NAME = env.str("SANDGATE_OIDC_NAME", "") or "single sign-on"
OIDC_NAME_CLAIM = env.str("SANDGATE_OIDC_NAME_CLAIM", "") or "email"
_oidc_client = {
    "client_id": env.str("SANDGATE_OIDC_CLIENT_ID", ""),
    "secret": env.str("SANDGATE_OIDC_CLIENT_SECRET", ""),
}
if OIDC_ISSUER and not _oidc_client["client_id"]:
    raise ImproperlyConfigured("SANDGATE_OIDC_ISSUER needs SANDGATE_OIDC_CLIENT_ID.")
_oidc_settings = {"server_url": OIDC_ISSUER.rstrip("/"), "oauth_pkce_enabled": True}
_oidc = {"provider_id": "sso", "name": OIDC_NAME, "settings": _oidc_settings, **_oidc_client}
SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_oidc] if OIDC_ISSUER else []}}
SOCIALACCOUNT_ADAPTER = "apps.accounts.single_sign_on.SingleSignOnAdapter"
SOCIALACCOUNT_LOGIN_ON_GET = True  # the content security policy lets no form lead to another site
MESSAGE_STORAGE = "django.contrib.messages.storage.cookie.CookieStorage"

# Browser security

_public = urlsplit(PUBLIC_URL)
if not _public.hostname or _public.path:
    raise ImproperlyConfigured(f"SANDGATE_PUBLIC_URL must look like https://host[:port], not {PUBLIC_URL!r}.")
_public_host = f"[{_public.hostname}]" if ":" in _public.hostname else _public.hostname
ALLOWED_HOSTS = [_public_host, "localhost", "127.0.0.1", "[::1]"]
try:
    PREVIEW_URL = preview_url(env.str("SANDGATE_PREVIEW_URL", ""), PUBLIC_URL)
except ValueError as error:
    raise ImproperlyConfigured(f"SANDGATE_PREVIEW_URL {error}.") from None
CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
CSRF_FAILURE_VIEW = "apps.dashboard.submissions.replies.csrf_failure"
CSRF_COOKIE_HTTPONLY = True
CSRF_COOKIE_SECURE = _public.scheme == "https"
SESSION_COOKIE_SECURE = _public.scheme == "https"
SILENCED_SYSTEM_CHECKS = []
if _public.scheme == "https":
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_HSTS_SECONDS = 365 * 86400
    # The proxy that ends TLS redirects to it; doing so here would loop behind one that doesn't send that header.
    # Other names under this one, and so preloading, are not ours to decide on.
    SILENCED_SYSTEM_CHECKS = ["security.W008", "security.W005", "security.W021"]
elif _public.hostname in ("localhost", "127.0.0.1", "::1"):
    # These four ask for TLS, and this traffic never leaves the machine. Any other plain address gets them.
    SILENCED_SYSTEM_CHECKS = ["security.W004", "security.W008", "security.W012", "security.W016"]
# Cookies ignore ports, so two installations on one machine need different names.
SESSION_COOKIE_NAME = f"sandgate_{DATA.secret('host-id')[:8]}"
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [NONE],
        "script-src": [SELF],
        "style-src": [SELF],
        "img-src": [SELF, "data:"],
        "connect-src": [SELF],
        "form-action": [SELF],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}

# Uploads stay in memory, so that no content reaches a named temporary file.
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_BODY_BYTES
FILE_UPLOAD_MAX_MEMORY_SIZE = MAX_BODY_BYTES + MAX_UPLOAD_BYTES
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
DATA_UPLOAD_MAX_NUMBER_FIELDS = 1000
DATA_UPLOAD_MAX_NUMBER_FILES = 100

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": "apps.core.logs.JsonFormatter"}},
    "handlers": {
        "stderr": {"class": "logging.StreamHandler", "formatter": "json", "filters": [is_not_client_disconnect]}
    },
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "apps": {"level": "INFO"},
        "django": {"level": "ERROR"},
        "django.request": {"filters": [is_not_readiness_probe]},
        # A wrong Host header or an oversized form gets a page that names the fix, and isn't worth a traceback.
        "django.security.DisallowedHost": {"level": "CRITICAL"},
        "django.security.RequestDataTooBig": {"level": "CRITICAL"},
        "django.security.TooManyFieldsSent": {"level": "CRITICAL"},
        "django.security.TooManyFilesSent": {"level": "CRITICAL"},
        # Apprise's messages can quote an address with its token.
        "apprise": {"level": "CRITICAL"},
        # The mcp package's messages, which it logs under both names, can quote a run's content.
        "mcp": {"level": "CRITICAL"},
        "client": {"level": "CRITICAL"},
    },
}
