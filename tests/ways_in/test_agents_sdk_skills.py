"""The Agents SDK's skills and path grants, used as its own examples use them."""

import select

import pytest

from tests.support.installation import scratch_folder
from tests.support.model_server import call, run, say
from tests.support.upstream import write_files
from tests.ways_in.test_agents_sdk import only_run, program

pytestmark = pytest.mark.slow
SKILL_FILES = {
    "greet/SKILL.md": "---\nname: greet\ndescription: Greets.\n---\nRun scripts/hello.sh",
    "greet/scripts/hello.sh": "echo hello from the skill",
    "count/SKILL.md": "---\nname: count\ndescription: Counts.\n---\nCount to three.",
}
SKILLED = """
from agents.sandbox.capabilities import LocalDirLazySkillSource, Shell, Skills

async def main():
    source = LocalDir(src=Path(os.environ["SKILLS"]))
    skills = Skills(from_=source) if "EAGER" in os.environ else Skills(lazy_from=LocalDirLazySkillSource(source=source))
    manifest = Manifest(extra_path_grants=(SandboxPathGrant(path=os.environ["SKILLS"], read_only=True),))
    agent = SandboxAgent(
        name="Helper", model=os.environ["MODEL"], default_manifest=manifest, capabilities=[Shell(), skills]
    )
    print((await Runner.run(agent, "Greet.", run_config=config)).final_output)
"""
GRANTS = """
async def main():
    grants = (SandboxPathGrant(path="/tmp"), SandboxPathGrant(path="/usr/share", read_only=True))
    async with await client.create(manifest=Manifest(extra_path_grants=grants)) as box:
        print((await box.exec("echo kept > /tmp/a; cat /tmp/a")).stdout.decode().strip())
        print(await raised(box.read(Path("/tmp/a"))))
    for grant in (SandboxPathGrant(path=os.environ["NOTES"], read_only=True), SandboxPathGrant(path="/usr/share")):
        box = await client.create(manifest=Manifest(extra_path_grants=(grant,)))
        print(await raised(box.start()))
"""


def load(name):
    return call("load_skill", {"skill_name": name})


def skilled(cast, model, *steps, **variables):
    script = model.script(*steps, say("Done."))
    skills = write_files(scratch_folder() / "skills", SKILL_FILES)
    return script, program(cast, model, SKILLED, script, SKILLS=str(skills), **variables)


def test_lazy_skills_load_without_asking_also_into_a_new_sandbox(cast, model):
    # A new protected path restarts the sandbox, which then finds `.agents` there.
    def after_a_restart(script):
        cast.set_policy(protected_paths=["other"])
        return [load("count")]

    steps = [load("greet"), run("sh .agents/greet/scripts/hello.sh"), after_a_restart, run("cat .agents/count/*")]
    script, running = skilled(cast, model, *steps)
    assert running.finish() == "Done.\n"
    assert "hello from the skill" in script.results[1]
    assert "Count to three." in script.results[3]
    assert only_run(cast).approvals == []


def test_skills_that_came_with_the_manifest_stay_protected(cast, model):
    script, running = skilled(cast, model, run("cat .agents/count/SKILL.md; touch .agents/count/more"), EAGER="1")
    assert running.finish() == "Done.\n"
    assert "Count to three." in script.results[0]
    assert "Read-only file system" in script.results[0]


def test_where_the_policy_protects_them_the_program_logs_each_link_and_approvals_are_enough(cast, model, server):
    cast.set_policy(protected_paths=[".agents"])
    script, running = skilled(cast, model, load("count"))
    first = running.asks(cast.reviewer)
    assert select.select([running.process.stdout], [], [], 60)[0]
    assert running.process.stdout.readline() == f"Waiting for a reviewer: {first['url']}\n"
    cast.reviewer.decide(first)
    for _ in ("the file", "the folder's mode"):
        cast.reviewer.decide(running.asks(cast.reviewer))
    assert running.finish().endswith("Done.\n")
    assert "'status': 'loaded'" in script.results[0]
    assert (server.workspace(only_run(cast).id) / ".agents/count/SKILL.md").exists()


def test_a_path_grant_is_honoured_or_refused_by_name(cast, model):
    notes = write_files(scratch_folder() / "notes", {"a.txt": ""})
    kept, read, missing, unwritable = program(cast, model, GRANTS, NOTES=str(notes)).finish().splitlines()
    assert kept == "kept"
    assert "whatever extra_path_grants names. Use a command for /tmp/a." in read
    assert f"extra_path_grants names {notes}, which isn't readable" in missing
    assert "extra_path_grants names /usr/share, which isn't writable" in unwritable
    assert {each["state"] for each in cast.owner.get("/runs")["data"]} == {"idle"}
