import pytest

from apps.runs.models import Run
from tests.support.installation import eventually


def outcomes(report):
    return [check["outcome"] for check in report["checks"]]


def check(cast, name):
    started = cast.operator.post(f"/projects/{cast.project}/backends/{name}/reports").json()
    path = f"/projects/{cast.project}/reports/{started['id']}"

    def finished_report():
        report = cast.owner.get(path)
        return report if report["finished_at"] else None

    return eventually(finished_report, 300)


@pytest.mark.slow
def test_the_command_passes_bubblewrap_keeps_a_report_and_leaves_no_run(cast, server):
    result = server.run("check_backend", "bubblewrap", "--project", cast.project.slug)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("PASSED") == 5, result.stdout + result.stderr
    report = cast.owner.get(f"/projects/{cast.project}/backends")["data"][0]["last_report"]
    assert report["has_passed"]
    assert report["start_ms"] > 0
    assert not Run.objects.filter(project__slug="_checks")


@pytest.mark.slow
def test_all_five_fail_on_a_backend_that_leaks(cast):
    report = check(cast, "local-unix")
    assert outcomes(report) == ["failed"] * 5, report
    assert report["has_passed"] is False, report
    assert all(any(finding["holds"] for finding in each["findings"]) for each in report["checks"])


def test_a_check_that_cannot_run_says_so_and_does_not_pass(cast, server):
    result = server.run("check_backend", "e2b", "--project", cast.project.slug)
    assert result.returncode == 1
    assert result.stdout.count("COULD NOT RUN") == 5
    assert "The project has no key for e2b" in result.stdout
    assert "passed 0 of 5" in result.stderr
