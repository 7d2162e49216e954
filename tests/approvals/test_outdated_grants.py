def test_a_request_names_the_file_that_keeps_a_grant_from_covering_it(cast):
    cast.set_policy(rehearsal=False)
    handle = cast.owner.start("!sh job.sh\necho 'echo two' > job.sh\n!sh job.sh", files={"job.sh": "echo one"})
    first = handle.pending()
    cast.reviewer.decide(first, scope="run").raise_for_status()
    second = handle.pending()
    assert "grant" not in first["because"]
    assert second["because"].startswith("A grant covered this command, but these files have changed since: ")
    assert "job.sh" in second["because"]
