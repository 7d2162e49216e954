def test_revoking_a_credential_on_its_page_is_confirmed(cast):
    credential = cast.admin.add_credential("a-secret-value", "api.test")
    page = f"/projects/{cast.project}/vaults/{credential.vault_id}/{credential.id}/"
    reply = cast.admin.web.post(page, data={"action": "revoke"}, follow_redirects=True)
    assert reply.status_code == 200
    assert "Revoked Deploy token." in reply.text
    assert list(cast.admin.vaults.credentials.list(credential.vault_id)) == []
