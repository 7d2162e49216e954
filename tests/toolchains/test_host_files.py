"""What a sandbox sees of /etc and /usr, on a made-up machine that has secrets in both."""

import hashlib
import os
import shutil
import subprocess

import pytest

from apps.core import programs
from sandgate_sandbox.host_secrets import without_secrets
from sandgate_sandbox.provided_files import PACKAGE
from tests.support.installation import scratch_folder
from tests.support.toolchains import SECRET
from tests.support.upstream import write_files

KEY = f"-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n"
SHIPPED = "# For example, password = none\nshipped = yes\n"
FILES = {
    "etc/linked/plain.conf": "colour = blue\n",
    "etc/linked/mixed.properties": f"size=3\nproxyPassword={SECRET}\nurl=https://me:{SECRET}@mirror.test/\n",
    "etc/linked/jmxremote.password": f"monitor {SECRET}\n",
    "etc/linked/server.pem": KEY,
    "etc/linked/closed.conf": SECRET,
    "etc/linked/closed/open.conf": SECRET,
    "etc/maven/settings.xml": f"<settings><password>\n{SECRET}\n</password></settings>",
    "etc/fonts/fonts.conf": "<fontconfig/>\n",
    "etc/packaged/unchanged.rc": SHIPPED,
    "etc/packaged/changed.rc": SECRET,
    "etc/environment": f"ANYTHING={SECRET}\n",
    "etc/npmrc": f"//mirror.test/:_authToken={SECRET}\n",
    "etc/pip.conf": f"[global]\nindex-url = https://me:{SECRET}@mirror.test/\n",
    "etc/unrelated.conf": SECRET,
    "local/etc/npmrc": f"fund=false\n//mirror.test/:_authToken={SECRET}\n",
    "local/maven/conf/settings.xml": f"<settings><password>{SECRET}</password></settings>",
    "local/jdk/conf/management/jmxremote.password": f"monitor {SECRET}\n",
    "local/tool/closed.txt": SECRET,
    "local/etc/setenv.sh": f"DB_PASSWORD={SECRET}\n",
    "local/shared/db.yml": SECRET,
    "dpkg/status": "".join(
        f" /etc/packaged/{name}.rc {hashlib.md5(SHIPPED.encode()).hexdigest()}\n" for name in ("unchanged", "changed")
    ),
}
# It starts a real bubblewrap, with a script in place of the supervisor.
LAUNCH = """
import os, pathlib, sys
from sandgate_sandbox import bubblewrap, etc_copy, system_view
etc_copy.DPKG_STATUS = pathlib.Path("dpkg/status")
bubblewrap.module_command = lambda *_: ["/bin/sh", "-c", sys.argv[2]]
user = bubblewrap.User(70001, 70001, 70001) if os.geteuid() == 0 else None
view = system_view.system_view(pathlib.Path("copies").resolve())
launched = bubblewrap.launch(program=sys.argv[1], system=view, mounts=[], files={}, user=user, silence_limit=60)
print(launched.handout.makefile().read(), launched.process.stderr.read().decode())
"""
SHOWN = "/usr/local/tool/conf/*.conf /etc/linked/mixed.properties /etc/fonts/* /etc/packaged/* /usr/local/etc/npmrc"


def made_up_machine():
    top = write_files(scratch_folder(), FILES)
    (top / "copies").mkdir()
    (top / "etc/linked/closed.conf").chmod(0o640)
    (top / "etc/linked/closed").chmod(0o750)
    (top / "local/tool/closed.txt").chmod(0o600)
    (top / "local/etc/setenv.sh").chmod(0o755)
    (top / "local/shared/db.yml").chmod(0o640)
    (top / "local/tool/conf").symlink_to("/etc/linked")
    (top / "local/tool/environment").symlink_to("/etc/environment")
    (top / "local/tool/pip.conf").symlink_to("../../../etc/pip.conf")
    shutil.copy("/etc/ld.so.cache", top / "etc")
    shutil.copy(programs.bubblewrap(), top / "bwrap")
    shutil.copytree(PACKAGE, top / PACKAGE.name)
    return top


@pytest.mark.parametrize("server_uid", sorted({os.geteuid(), os.geteuid() or 70002}))
def test_programs_get_their_settings_and_none_of_the_hosts_secrets(server_uid):
    top = made_up_machine()
    if os.geteuid() == 0:
        subprocess.run(["chown", "-hR", f"{server_uid}:{server_uid}", top], check=True)
        for path in (top / "local/shared", top / "local/shared/db.yml"):
            os.chown(path, 0, server_uid)
        namespace = ["unshare", "--mount"]
        as_server = f"setpriv --reuid={server_uid} --regid={server_uid} --clear-groups"
    else:
        namespace = ["unshare", "--mount", "--map-current-user", "--keep-caps"]
        as_server = "setpriv --ambient-caps=-all --inh-caps=-all"
    become_machine = f'mount --bind etc /etc && mount --bind local /usr/local && exec {as_server} "$@"'
    look = f"cat {SHOWN} 2>/dev/null; echo Found:; grep -Rls {SECRET} /etc /usr/local; echo End"
    command = [*namespace, "sh", "-c", become_machine, "sh", "/usr/bin/python3", "-c", LAUNCH, top / "bwrap", look]
    output = subprocess.check_output(command, cwd=top, text=True, env={"PATH": os.defpath})
    for setting in ("colour = blue", "size=3", "url=https://mirror.test/", "<fontconfig/>", SHIPPED, "fund=false"):
        assert setting in output
    assert "Found:\nEnd" in output


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.properties", f"a.b.keyStorePassword = \\\n  {SECRET}"),
        ("a.conf", f"bindpw {SECRET}"),
        ("a.conf", f"# db_pass: {SECRET}"),
        ("a.conf", f'<item name="password" value="{SECRET}"/>'),
        ("a.xml", f"<property><name>Private-Token</name><value>{SECRET}</value></property>"),
        ("settings.xml", f"<httpHeaders><property><name>X-Login</name><value>{SECRET}</value>"),
        ("a.json", f'{{"api_key":\n"{SECRET}"}}'),
        ("a.yml", f"token: |\n  {SECRET}"),
        ("a.php", f"define('DB_PASSWORD', '{SECRET}');"),
        ("a.ini", f"proxy = http://me:p@{SECRET}@proxy.test:3128"),
        ("a.crt", KEY),
        ("a.bin", f"\0{SECRET}"),
    ],
)
def test_a_secret_is_found_however_it_is_written(name, text):
    assert SECRET.encode() not in (without_secrets(name, text.encode()) or b"")


def test_a_file_keeps_its_syntax_when_a_value_is_taken_out():
    text = b"keystore.type=pkcs12\nchallengePassword\t\t= A password\ninput_password = x\n"
    assert without_secrets("a.cnf", text) == b"keystore.type=pkcs12\nchallengePassword\t\t=\ninput_password =\n"
