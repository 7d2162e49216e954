"""What New run and a template's page keep of a template, and what they suggest."""

import re

import pytest
from playwright.sync_api import expect

from apps.accounts.members import add_roles
from apps.audit.log import SYSTEM
from apps.environments.additions import merge_additions
from apps.environments.config_types import Packages
from apps.environments.manifest import NewEnvironment
from apps.environments.models import Template
from apps.runs.models import Run
from tests.support.cast import Cast
from tests.support.clients import inline
from tests.support.model_server import say


def start(cast, files=None, **fields):
    typed = {"task": "true", "model": "playbook", "project": cast.project.slug, **fields}
    return cast.owner.web.post("/runs/new/", data=typed, files=files)


def environment_of(reply):
    assert reply.status_code == 302, reply.text
    return Run.objects.get(id=reply.headers["location"].split("/")[2]).environment


def make_template(cast, **fields):
    return cast.owner.sdk.beta.agents.environments.templates.create(name="Base", **fields)


def test_what_a_new_run_adds_goes_on_top_of_its_template(cast):
    template = make_template(
        cast,
        files=[inline("kept.txt", "a"), inline("same.txt", "old")],
        packages={"python": ["greeter"], "npm": ["left-pad"]},
        setup_commands=[{"command": "echo first"}],
    )
    uploads = [("uploads", ("new.txt", b"b")), ("uploads", ("same.txt", b"newer"))]
    environment = environment_of(start(cast, uploads, template=template.id, python="extra", setup="echo second"))
    assert environment.packages == Packages(python=["greeter", "extra"], npm=["left-pad"])
    sizes = {file.path.removeprefix("/workspace/"): file.size for file in environment.files}
    assert sizes == {"kept.txt": 1, "new.txt": 1, "same.txt": 5}
    assert [each.command.split()[-1] for each in environment.setup_commands] == ["first", "second"]


@pytest.mark.parametrize(
    ("kind", "old", "new", "is_replaced"),
    [
        ("python", "Py_YAML==5", "py-yaml[extra] >= 6", True),
        ("python", "git+https://a.example/one", "git+https://a.example/two", False),
        ("npm", "@team/tool@1", "@team/tool@2", True),
        ("npm", "@team/tool", "@team/other", False),
        ("system", "jq=1.6", "jq", True),
    ],
)
def test_an_added_package_replaces_only_the_one_with_its_name(kind, old, new, is_replaced):
    joined = merge_additions(
        NewEnvironment(packages=Packages(**{kind: [old]})), {"packages": Packages(**{kind: [new]})}
    )
    assert getattr(joined["packages"], kind) == ([new] if is_replaced else [old, new])


def test_a_network_that_is_not_set_leaves_the_choice_to_each_run(cast):
    cast.owner.web.post(f"/projects/{cast.project}/templates/new/", data={"name": "Open", "network": ""})
    template = Template.objects.get(project=cast.project)
    path = f"/projects/{cast.project}/templates/{template.id}/"
    assert "network not set" in cast.owner.web.get(path).text
    assert environment_of(start(cast, template=template.id)).network.access == "disabled"
    assert environment_of(start(cast, template=template.id, network="enabled")).network.access == "enabled"

    cast.owner.web.post(path, data={"name": "Closed", "network": "disabled"})
    assert "only narrow" in start(cast, template=template.id, network="enabled").text
    cast.owner.web.post(path, data={"name": "Open", "network": ""})
    assert start(cast, template=template.id, network="enabled").status_code == 302
    cast.owner.sdk.beta.agents.environments.templates.update(template.id, network={"access": "disabled"})
    assert "only narrow" in start(cast, template=template.id, network="enabled").text
    assert "only narrow" in start(cast, template=make_template(cast).id, network="enabled").text


def test_work_on_a_repository_can_reach_the_registries_unless_someone_chose_otherwise(cast):
    def access(**fields):
        return environment_of(start(cast, **fields)).network.access

    repository = "https://git.invalid/team/app.git"
    assert access(repository=repository) == "disabled"
    cast.as_new_project(setup_network="none")
    assert access(repository=repository) == "enabled"
    assert access() == "disabled"
    assert access(repository=repository, network="disabled") == "disabled"
    assert access(repository=repository, template=make_template(cast).id) == "disabled"
    cast.as_new_project(setup_network="none", network={"unlisted": "allow"})
    assert access(repository=repository) == "disabled"


def test_a_templates_files_are_listed_added_to_and_removed_singly(cast, visit):
    network = {"access": "restricted", "blocked_domains": ["ads.example"]}
    template = make_template(cast, files=[inline("a.txt", "a"), inline("b.txt", "b")], network=network)
    page = visit(cast.owner, f"/projects/{cast.project}/templates/{template.id}/")
    expect(page.locator("[name=network] option:checked")).to_have_text("enabled except for ads.example")
    page.get_by_label("/workspace/a.txt").check()
    page.get_by_label("Files", exact=True).set_input_files({"name": "c.txt", "mimeType": "text/plain", "buffer": b"c"})
    page.get_by_role("button", name="Save template").click()
    expect(page.get_by_text("Saved the template.")).to_be_in_viewport()
    saved = Template.objects.get(id=template.id).environment
    assert [file.path for file in saved.files] == ["/workspace/b.txt", "/workspace/c.txt"]
    assert saved.is_network_set
    assert saved.network.blocked_domains == ["ads.example"]


def test_new_run_opens_on_the_project_in_view_with_its_model(cast, model, visit):
    other = Cast(cast.url)
    add_roles(user=cast.admin.user, project=other.project, roles=["admin"], actor=SYSTEM)
    first, second = sorted([cast.project.slug, other.project.slug])
    tested = model.script(say("Hi"))
    connected = model.script(say("Hi"))
    page = visit(cast.admin, "/runs/new/")
    field = page.get_by_label("Model", exact=True)
    expect(field).to_have_value("")  # the server has an endpoint, and no model of it is known yet

    for slug, typed in ((first, {}), (second, {"base_url": model.url})):
        name = connected.name if typed else tested.name
        reply = cast.admin.web.post(f"/projects/{slug}/model/", data={"api": "responses", "model": name, **typed})
        assert reply.status_code == 302, reply.text
    cast.admin.finish("true")
    page.goto(f"{cast.url}/runs/")
    page.get_by_label("Project").select_option(second)
    expect(page.get_by_role("link", name="New run")).to_have_attribute("href", re.compile(second))
    page.get_by_role("link", name="New run").click()
    expect(page.get_by_label("Project", exact=True)).to_have_value(second)
    expect(field).to_have_value(connected.name)
    page.wait_for_load_state()
    page.get_by_label("Project", exact=True).select_option(first)
    expect(field).to_have_value(tested.name)
    field.fill("my-own")
    page.get_by_label("Project", exact=True).select_option(second)
    expect(field).to_have_value("my-own")

    page.goto(f"{cast.url}/runs/new/")
    expect(page.get_by_label("Project", exact=True)).to_have_value(cast.project.slug)  # that of the latest run


def test_a_template_keeps_a_pasted_address_and_a_depth_through_an_edit(cast):
    typed = {"name": "App", "repository": "https://a.example/team/app/pull/7", "depth": "5", "without_submodules": "on"}
    cast.owner.web.post(f"/projects/{cast.project}/templates/new/", data=typed)
    template = Template.objects.get(project=cast.project)
    [repository] = template.environment.repositories
    assert (repository.url, repository.ref) == ("https://a.example/team/app", "refs/pull/7/head")
    assert (repository.depth, repository.submodules) == (5, False)

    path = f"/projects/{cast.project}/templates/{template.id}/"
    assert re.search(r'name="depth" value="5"', cast.owner.web.get(path).text)
    cast.owner.web.post(path, data=typed | {"repository": repository.url, "ref": repository.ref, "depth": "9"})
    [edited] = Template.objects.get(id=template.id).environment.repositories
    assert edited == repository.model_copy(update={"depth": 9})
    assert "A depth needs a repository" in start(cast, depth="1").text
