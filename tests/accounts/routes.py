"""Every route and socket, and who gets past its check."""

EVERYONE = {"owner", "teammate", "reviewer", "operator", "officer", "admin"}
SEES_RUN = EVERYONE - {"teammate"}
OVERSEES = SEES_RUN - {"owner"}
ANYONE = EVERYONE | {"outsider"}
STARTS_RUNS = {"owner", "teammate", "admin", "outsider"}
OWNER, ADMIN = {"owner"}, {"admin"}
OPERATES, REVIEWS, DELETES = {"operator", "admin"}, {"reviewer", "admin"}, {"owner", "officer", "admin"}
COMPLIES = {"officer", "admin"}
READS_AUDIT = {"officer", "admin", "outsider"}  # the outsider reads their own project's
SESSION = "v1/agents/sessions/<run>"
ENVIRONMENT, TEMPLATES = "v1/agents/environments/<environment>", "v1/agents/environments/templates"
TEMPLATE, POLICY, VAULT = f"{TEMPLATES}/<template>", "api/v1/projects/<slug>/policy", "v1/vaults/<vault>"
CREDENTIAL = f"{VAULT}/credentials/<credential>"
CALL, PREVIEWS = "api/v1/runs/<run>/tool-calls/<call>", "api/v1/runs/<run>/previews"
WEBHOOK, BACKEND = "v1/webhook_endpoints/<webhook>", "api/v1/projects/<slug>/backends/<name>"
VAULT_PAGES = [f"projects/<slug>/vaults/{path}" for path in ("", "<vault>/", "<vault>/<credential>/")]

# Who gets past the check of each route. Those that destroy something come last.
ROUTES = {
    **{
        f"GET {path}": ANYONE
        for path in (
            "start/",
            "runs/",
            "approvals/",
            "tokens/",
            "projects/",
            "v1/agents/sessions",
            "api/v1/runs",
            "api/v1/approvals",
        )
    },
    **{
        f"GET {path}": SEES_RUN
        for path in (
            *("runs/<run>/", "runs/<run>/earlier/", "runs/<run>/search/", "runs/<run>/artifacts/<artifact>/"),
            *("runs/<run>/steps/<item>/", "runs/<run>/steps/<item>/output/", "approvals/<approval>/"),
            *(SESSION, f"{SESSION}/events", f"{SESSION}/items", f"{SESSION}/turns", f"{SESSION}/turns/<turn>"),
            *(f"{SESSION}/turns/<turn>/items", f"{SESSION}/artifacts", f"{SESSION}/artifacts/<artifact>"),
            *(f"{SESSION}/artifacts/<artifact>/content", "api/v1/runs/<run>", "api/v1/runs/<run>/tool-calls"),
            *("api/v1/runs/<run>/tool-calls/<call>/output", "api/v1/approvals/<approval>"),
        )
    },
    **{
        f"{method} projects/<slug>/{path}": ADMIN
        for method in ("GET", "POST")
        for path in ("people/", "people/<user>/", "policy/", "model/", "folders/")
    },
    **{f"GET {path}": ANYONE for path in ("v1/vaults", "v1/files", TEMPLATES)},
    **{f"GET runs/<run>/{path}/": SEES_RUN for path in ("network", "files", "files/content", "changes", "patch")},
    **{
        f"GET api/v1/runs/<run>/{path}": SEES_RUN
        for path in ("connections", "files", "files/content", "changes", "patch")
    },
    **{f"GET {path}": SEES_RUN for path in (ENVIRONMENT, f"{ENVIRONMENT}/files", "approvals/<approval>/preview/")},
    **{f"GET {path}": REVIEWS for path in ("approvals/<approval>/file/", "api/v1/approvals/<approval>/file")},
    **{f"POST {path}": OWNER | REVIEWS for path in ("runs/<run>/patch/", "api/v1/runs/<run>/patch/review")},
    **{f"GET {path}": EVERYONE for path in (*VAULT_PAGES, VAULT, f"{VAULT}/credentials", CREDENTIAL, POLICY, TEMPLATE)},
    **{f"POST {path}": ADMIN for path in (*VAULT_PAGES, VAULT, f"{VAULT}/credentials", CREDENTIAL)},
    **{f"GET projects/<slug>/{path}": EVERYONE for path in ("policy/<number>/", "templates/")},
    **{f"{method} projects/<slug>/templates/new/": STARTS_RUNS - {"outsider"} for method in ("GET", "POST")},
    **{f"{method} projects/<slug>/templates/<template>/": OWNER | ADMIN for method in ("GET", "POST")},
    **{f"GET v1/files/<file>{path}": DELETES for path in ("", "/content")},
    **{f"GET {path}": ANYONE for path in ("approvals/queue/", "approvals/grants/", "api/v1/grants")},
    "GET approvals/grants/<grant>/": SEES_RUN,
    "GET api/v1/grants/<grant>": OVERSEES,
    **{
        f"{method} projects/<slug>/{path}": ADMIN
        for method in ("GET", "POST")
        for path in ("notifications/", "policy/proposals/<proposal>/")
    },
    "GET approvals/insights/": OVERSEES | {"outsider"},
    "GET approvals/<approval>/pane/": SEES_RUN,
    "POST approvals/deny/": ANYONE,  # each request is checked on its own
    "POST approvals/grants/<grant>/": REVIEWS,
    "DELETE api/v1/grants/<grant>": REVIEWS,
    f"GET {POLICY}/proposals": ADMIN,
    f"POST {POLICY}/proposals/<proposal>/decision": ADMIN,
    f"POST {POLICY}/replay": ADMIN,
    "POST projects/<slug>/policy/check/": ADMIN,
    f"POST {POLICY}/check": EVERYONE,
    f"PUT {POLICY}": ADMIN,
    "POST v1/vaults": {"admin", "outsider"},
    "POST v1/files": STARTS_RUNS,
    f"POST {TEMPLATES}": STARTS_RUNS,
    f"POST {TEMPLATE}": OWNER | ADMIN,
    f"POST {ENVIRONMENT}/files": OWNER,
    **{f"GET audit/{path}": READS_AUDIT for path in ("", "export/", "verify/", "checkpoint/")},
    **{f"GET api/v1/audit{path}": READS_AUDIT for path in ("", "/export", "/checkpoint")},
    **{f"GET compliance/{path}": READS_AUDIT for path in ("", "traces/", "erasures/", "holds/")},
    **{f"GET api/v1/{path}": READS_AUDIT for path in ("erasures", "holds", "deletion-requests")},
    **{
        f"POST {path}": READS_AUDIT
        for path in (
            "compliance/",
            "compliance/traces/",
            "api/v1/traces",
            "api/v1/deletion-requests",
            "api/v1/audit/verify",
        )
    },
    **{f"GET {path}": DELETES for path in ("runs/<run>/data/", "api/v1/runs/<run>/data-map")},
    **dict.fromkeys(
        (
            *("GET runs/<run>/evidence/", "GET api/v1/runs/<run>/evidence"),
            *(f"{method} projects/<slug>/{path}/" for method in ("GET", "POST") for path in ("data", "owners")),
            *(
                f"{method} api/v1/projects/<slug>/{path}"
                for method in ("GET", "PUT")
                for path in ("retention", "residency", "owners")
            ),
            *("GET api/v1/projects/<slug>/stores", "POST api/v1/projects/<slug>/stores"),
            "DELETE api/v1/projects/<slug>/stores/<store>",
            *(
                f"{method} compliance/{path}/"
                for method in ("GET", "POST")
                for path in ("requests/<request>", "traces/<trace>", "erasures/<erasure>")
            ),
            *("GET api/v1/traces/<trace>", "GET api/v1/traces/<trace>/hits", "POST api/v1/traces/<trace>/forget"),
            *("GET compliance/erasures/<erasure>/json/", "GET api/v1/erasures/<erasure>"),
            *("POST api/v1/erasures/<erasure>/retry", "POST api/v1/erasures/<erasure>/copies/<copy>/sign-off"),
            *("GET api/v1/deletion-requests/<request>", "POST api/v1/deletion-requests/<request>/close"),
            *("POST compliance/erase/", "POST compliance/holds/", "POST api/v1/holds", "POST api/v1/erasures"),
            "DELETE api/v1/holds/<hold>",
        ),
        COMPLIES,
    ),
    "GET runs/new/": STARTS_RUNS,
    "POST runs/new/": STARTS_RUNS,
    "POST v1/agents/sessions": STARTS_RUNS,
    "POST runs/tour/": EVERYONE,
    "POST projects/": {"admin", "outsider"},
    f"POST {SESSION}": OWNER,
    f"POST {SESSION}/events": OWNER,
    "POST runs/<run>/messages/": OWNER,
    "POST approvals/<approval>/decision/": REVIEWS,
    "POST api/v1/approvals/<approval>/decision": REVIEWS,
    **{f"GET operations/{path}": OPERATES | {"outsider"} for path in ("", "fleet/", "costs/", "costs/csv/")},
    **{f"GET api/v1/{path}": OPERATES | {"outsider"} for path in ("alerts", "workers", "stops/everything")},
    **{f"GET api/v1/projects/<slug>/{path}": OPERATES for path in ("limits", "thresholds", "rates", "prices", "costs")},
    **{f"PUT api/v1/projects/<slug>/{path}": ADMIN for path in ("limits", "rates", "prices")},
    "PUT api/v1/projects/<slug>/thresholds": OPERATES,
    "GET projects/<slug>/limits/": OPERATES,
    "POST projects/<slug>/limits/": ADMIN,
    **{f"GET {path}": OPERATES for path in ("runs/<run>/processes/", "api/v1/runs/<run>/processes")},
    "POST api/v1/runs/<run>/processes/<process>/kill": OPERATES,
    **{f"GET runs/<run>/snapshots/{path}": SEES_RUN for path in ("", "<snapshot>/")},
    **{f"GET api/v1/runs/<run>/{path}": SEES_RUN for path in ("snapshots", "cost")},
    **{
        f"POST {path}": OWNER
        for path in ("runs/<run>/snapshots/<snapshot>/", "api/v1/runs/<run>/snapshots/<snapshot>/restore")
    },
    **{f"POST {path}": OWNER for path in ("runs/<run>/fork/", "api/v1/runs/<run>/fork", "runs/<run>/spend-limit/")},
    **{
        f"POST {path}": OWNER | OPERATES
        for name in ("retry", "keepalive")
        for path in (f"runs/<run>/{name}/", f"api/v1/runs/<run>/{name}")
    },
    **{f"POST {path}": OPERATES for path in ("runs/<run>/ask-again/", "runs/<run>/pause/", "api/v1/runs/<run>/pause")},
    **{
        f"POST {path}": OPERATES
        for path in ("operations/alerts/<alert>/", "api/v1/alerts/<alert>/acknowledge", "api/v1/stops")
    },
    **{f"POST operations/{path}/": OPERATES | {"outsider"} for path in ("stop", "lift", "resume", "fleet")},
    "POST api/v1/resumes": OPERATES,
    "POST api/v1/workers/<worker>/drain": OPERATES | {"outsider"},
    **{f"DELETE api/v1/{path}": OPERATES | {"outsider"} for path in ("workers/<worker>", "stops/everything")},
    **{
        f"GET {path}": SEES_RUN
        for path in (f"{SESSION}/traces", "api/v1/runs/<run>/files/archive", CALL, PREVIEWS, f"{PREVIEWS}/<preview>")
    },
    **{f"POST api/v1/runs/<run>/{path}": OWNER for path in ("tool-calls", "entries", "release", "previews")},
    **{f"POST {CALL}/{path}": OWNER for path in ("claim", "result", "kill")},
    "POST runs/<run>/previews/": OWNER,
    f"DELETE {PREVIEWS}/<preview>": OWNER | REVIEWS | OPERATES,
    **{f"GET v1/{path}": ANYONE for path in ("agents", "webhook_event_types")},
    "POST v1/agents": STARTS_RUNS,
    "GET v1/agents/<agent>": EVERYONE,
    **{f"{method} v1/agents/<agent>": OWNER | ADMIN for method in ("POST", "DELETE")},
    **{f"{method} v1/webhook_endpoints": {"admin", "outsider"} for method in ("GET", "POST")},
    **{f"POST {WEBHOOK}/{path}": ADMIN for path in ("rotate_secret", "test")},
    **{f"{method} {WEBHOOK}": ADMIN for method in ("GET", "POST", "DELETE")},
    "POST runs/<run>/cancel/": OWNER,
    "POST runs/<run>/stop/": OPERATES,
    "POST api/v1/runs/<run>/stop": OPERATES,
    "POST runs/<run>/resume/": OPERATES,
    "POST api/v1/runs/<run>/resume": OPERATES,
    **{f"GET projects/<slug>/backends/{path}": EVERYONE for path in ("", "<name>/")},
    **{f"GET api/v1/projects/<slug>/{path}": EVERYONE for path in ("backends", "reports/<report>")},
    **dict.fromkeys(("POST projects/<slug>/backends/<name>/", f"PUT {BACKEND}"), ADMIN),
    **{f"{method} {BACKEND}/waivers/<control>": ADMIN for method in ("PUT", "DELETE")},
    f"POST {BACKEND}/reports": OPERATES,
    **{f"{method} projects/<slug>/compare/": STARTS_RUNS - {"outsider"} for method in ("GET", "POST")},
    "GET comparisons/<comparison>/": SEES_RUN,
    **dict.fromkeys(("POST runs/<run>/executor/", "POST api/v1/runs/<run>/executor/credential"), OWNER),
    "GET runs/<run>/executor/": OWNER,
    "DELETE api/v1/runs/<run>/executor/credential": OWNER | OPERATES,
    f"DELETE {SESSION}/artifacts/<artifact>": DELETES,
    f"DELETE {SESSION}": DELETES,
    "POST runs/<run>/delete/": DELETES,
    f"DELETE {CREDENTIAL}": ADMIN,
    f"DELETE {VAULT}": ADMIN,
    f"DELETE {TEMPLATE}": OWNER | ADMIN,
    "DELETE v1/files/<file>": DELETES,
    "POST tokens/<token>/revoke/": {"owner", "admin"},
}
PUBLIC = {"", "readyz", "metrics", "v1/", "api/v1/", "api/v1/openapi.json"}

# What config/asgi.py answers by itself. Each names the people whose token or sign-in it takes.
SOCKETS = {
    "ws/projects/": ANYONE,
    "ws/runs/<run>/": SEES_RUN,
    "executor/<run>/": set(),  # only that run's own credential
    "": set(),  # any other address
}
BEFORE_DJANGO = {
    "Liveness": ANYONE | {"stranger"},
    "KeyServer": set(),  # only proof of the worker token
    "Previews": set(),  # only a signed link
    "EventStreams": SEES_RUN,
}
# These only refuse or pass on.
WRAPPERS = {"ProtocolTypeRouter", "URLRouter", "CookieMiddleware", "RequestRate", "RequestLimits", "OneThreadHandler"}
