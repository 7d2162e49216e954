def test_adding_a_name_that_is_in_the_project_gives_it_no_role(cast):
    typed = {"name": cast.owner.name, "kind": "person", "roles": ["compliance"]}
    reply = cast.admin.web.post(f"/projects/{cast.project}/people/", data=typed)
    assert reply.status_code == 400
    assert "already. To change their roles" in reply.text
    assert cast.owner.http.get("/api/v1/audit").status_code == 403
