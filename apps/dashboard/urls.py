from allauth.account import views as allauth
from django.urls import path
from django.views.generic import RedirectView

from apps.dashboard.views import (
    approvals,
    audit,
    model,
    new_run,
    people,
    projects,
    run,
    run_actions,
    run_list,
    sign_in,
    tokens,
)

urlpatterns = [
    path("", RedirectView.as_view(url="/runs/")),
    # Only these of allauth's pages: there is no sign-up, and no mail.
    path("accounts/login/", allauth.login, name="account_login"),
    path("accounts/logout/", allauth.logout, name="account_logout"),
    path("accounts/password/change/", allauth.password_change, name="account_change_password"),
    path("accounts/inactive/", allauth.account_inactive, name="account_inactive"),
    path("accounts/link/", sign_in.link),
    path("start/", run_list.start, name="start"),
    path("runs/", run_list.run_list, name="runs"),
    path("runs/new/", new_run.new_run, name="new_run"),
    path("runs/tour/", new_run.tour, name="tour"),
    path("runs/<str:run_id>/", run.transcript, name="run"),
    path("runs/<str:run_id>/earlier/", run.earlier, name="earlier_steps"),
    path("runs/<str:run_id>/search/", run.search, name="search_run"),
    path("runs/<str:run_id>/steps/<str:item_id>/", run.step, name="step"),
    path("runs/<str:run_id>/steps/<str:item_id>/output/", run.output, name="output"),
    path("runs/<str:run_id>/artifacts/<str:artifact_id>/", run.artifact, name="artifact"),
    path("runs/<str:run_id>/messages/", run_actions.message, name="message"),
    path("runs/<str:run_id>/cancel/", run_actions.cancel, name="cancel"),
    path("runs/<str:run_id>/stop/", run_actions.stop, name="stop"),
    path("runs/<str:run_id>/resume/", run_actions.resume, name="resume"),
    path("runs/<str:run_id>/delete/", run_actions.delete, name="delete"),
    path("approvals/", approvals.inbox, name="approvals"),
    path("approvals/<str:approval_id>/", approvals.detail, name="approval"),
    path("approvals/<str:approval_id>/decision/", approvals.decision, name="decision"),
    path("audit/", audit.log, name="audit"),
    path("tokens/", tokens.tokens, name="tokens"),
    path("tokens/<str:token_id>/revoke/", tokens.revoke, name="revoke_token"),
    path("projects/", projects.projects, name="projects"),
    path("projects/<slug:slug>/people/", people.people, name="people"),
    path("projects/<slug:slug>/people/<str:user_id>/", people.member, name="member"),
    path("projects/<slug:slug>/policy/", projects.policy, name="policy"),
    path("projects/<slug:slug>/model/", model.model, name="model"),
]
