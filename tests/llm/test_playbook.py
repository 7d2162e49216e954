def test_it_runs_each_line_goes_on_after_a_failure_and_reports(cast):
    handle = cast.owner.finish("\ufeff# First this.\r\necho a\r\n\r\nexit 3\necho b")
    remark, *_, answer = [item for item in handle.items[1:] if item.type == "message"]
    assert (remark.phase, remark.content[0].text) == ("commentary", "First this.")
    assert answer.content[0].text == "$ echo a\na\n$ exit 3\n(Process exited with code 3)\n$ echo b\nb"


def test_a_remark_is_the_reason_for_the_escalation_after_it(cast):
    action = cast.owner.start("# To commit.\n! git commit").pending()["action"]
    assert (action["command"], action["justification"], action["escalated"]) == ("git commit", "To commit.", True)


def test_without_a_sandbox_it_says_so(cast):
    stream = cast.owner.sessions.create(
        agent={"model": "playbook"}, environment={"type": "none"}, input="ls", stream=True
    )
    assert "no sandbox" in stream.get_final_result().output_text
