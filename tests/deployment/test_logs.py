import json
import logging

from apps.core.ids import new_id
from apps.core.logs import JsonFormatter
from tests.support.installation import logged_errors


def formatted(level, message, *arguments, error=None):
    exc_info = (type(error), error, error.__traceback__) if error else None
    record = logging.LogRecord("apps.example", level, __file__, 1, message, arguments, exc_info)
    return JsonFormatter().format(record)


def test_a_line_is_json_with_a_field_for_each_id():
    run = new_id("run")
    host = "host_0123456789abcdef"
    text = formatted(logging.INFO, "%s moved\nto %s", run, host)
    line = json.loads(text)
    assert line.pop("time").endswith("+00:00")
    assert "\n" not in text
    message = f"{run} moved\nto {host}"
    assert line == {"level": "INFO", "logger": "apps.example", "message": message, "run_id": run, "host_id": host}
    assert logged_errors(text) == []


def test_an_error_has_its_traceback_without_its_text_and_the_suite_notices_it():
    content = "the run's " + "content"
    try:
        raise ValueError(content) from KeyError(content)
    except ValueError as error:
        text = formatted(logging.ERROR, "It failed", error=error)
    [found] = logged_errors(f"a line from elsewhere\n{text}\n")
    assert "KeyError\nwhich led to:" in found
    assert "test_logs.py" in found
    assert content not in text
