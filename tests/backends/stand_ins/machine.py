"""A stand-in's sandbox: a private root and no network. Its files and processes last until it is ended."""

import json
import socket
import subprocess
import tempfile

# It ends when its input closes, so it can't outlive the tests.
RUNNER = """
import json, socketserver, subprocess, sys, threading

class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        argv = json.loads(self.rfile.readline())
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True)
        streams = [stream.decode(errors="replace") for stream in (done.stdout, done.stderr)]
        self.wfile.write(json.dumps([done.returncode, *streams]).encode())

with open("/etc/profile", "w") as profile:
    profile.write("echo Welcome to the sandbox")
socketserver.ThreadingUnixStreamServer.daemon_threads = True
server = socketserver.ThreadingUnixStreamServer("/run/stand-in/socket", Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
"""
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache", "/etc/passwd")


class Machine:
    def __init__(self):
        self.folder = tempfile.TemporaryDirectory(prefix="stand-in-")
        command = ["bwrap", "--unshare-all", "--new-session", "--as-pid-1", "--cap-drop", "ALL"]
        for path in SYSTEM:
            command += ["--ro-bind-try", path, path]
        command += ["--proc", "/proc", "--dev", "/dev", "--dir", "/tmp", "--dir", "/home/user", "--chdir", "/"]
        command += ["--bind", self.folder.name, "/run/stand-in"]
        # As process 1 the shell collects orphans, and its end is the end of them all.
        command += ["sh", "-c", 'python3 -I -S -c "$0"; exit', RUNNER]
        environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": "/home/user", "LANG": "C.UTF-8"}
        self.process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdout.readline() == b"ready\n"

    def run(self, argv):
        """Return the exit code, the output and the errors."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"{self.folder.name}/socket")
            connection.sendall(json.dumps(argv).encode() + b"\n")
            with connection.makefile("rb") as reply:
                return json.loads(reply.read() or '[137, "", "The sandbox ended."]')

    def end(self):
        self.process.communicate(timeout=30)
        self.folder.cleanup()
