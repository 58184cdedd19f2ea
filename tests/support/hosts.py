"""Linux hosts on one machine: namespaces on a bridge that leads nowhere else. Needs root and iproute2.

Each host has its own processes, address, /tmp, /home and users. All end when this process does.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
USER, UID = "pilot", 23456
HOME = f"/home/{USER}"
SHARED = "/mnt/shared"

# Process 1: reaps orphans, and ends its namespace when its standard input closes.
_INIT = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
)
# Ray finds its own address by a route look-up toward a public DNS server, whatever it is told.
_SITECUSTOMIZE = """
import importlib.machinery, os, sys

class Finder:
    def find_spec(self, name, path, target=None):
        if name != "ray._common.network_utils":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def patched(module):
            execute(module)
            module.node_ip_address_from_perspective = lambda *_, **__: os.environ["TEST_HOST_ADDRESS"]

        spec.loader.exec_module = patched
        return spec

sys.meta_path.insert(0, Finder())
"""


def why_not(*programs):
    """Why there can be no test hosts here, if there cannot."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "test hosts need root on Linux"
    if missing := [name for name in ("ip", "unshare", "nsenter", *programs) if not shutil.which(name)]:
        return f"test hosts need {', '.join(missing)}"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this machine allows no namespaces"
    return None


class _Namespace:
    def __init__(self, outside, setup):
        kinds = ["--net", "--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child", "--mount-proc"]
        script = (
            f"{setup}\nip link set lo up\nexec {shlex.join([os.path.realpath(sys.executable), '-Sc', _INIT])}"
        )
        self._process = subprocess.Popen(
            [*outside, "unshare", *kinds, "sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._process.stdout.readline(), "the namespace could not be set up"
        self.pid = psutil.Process(self._process.pid).children(recursive=True)[-1].pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--pid", "--mount", "--uts", "--ipc"]

    def as_root(self, script):
        subprocess.run([*self.enter, "sh", "-ec", script], check=True)

    def power_off(self):
        self._process.stdin.close()
        self._process.stdout.close()
        self._process.wait()


class Network:
    """`folder/shared` is at `SHARED` on every host."""

    def __init__(self, folder):
        self.folder, self.hosts, self._cables = folder, [], []
        self.shared = folder / "shared"
        self.shared.mkdir(parents=True)
        self.shared.chmod(0o777)
        (self.shared / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        kept = {"python": sys.base_prefix, "checkout": ROOT, "hosts": folder, "shared": self.shared}
        # They are bound to a folder that is then moved, since they may lie below /mnt themselves.
        self.outer = _Namespace(
            [],
            "\n".join(
                [
                    "mount -t tmpfs none /run; mkdir /run/kept",
                    "mount -t tmpfs -o mode=755 none /run/kept",
                    *(
                        f"mkdir /run/kept/{k}; mount --bind {shlex.quote(str(v))} /run/kept/{k}"
                        for k, v in kept.items()
                    ),
                    "mount --move /run/kept /mnt",
                    "ip link add bridge type bridge; ip link set bridge up",
                ]
            ),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for cable in self._cables:
            cable.communicate()
        for namespace in (*self.hosts, self.outer):
            namespace.power_off()

    def add_host(self, name, *, checkout, delay_seconds=None, **variables):
        """Without `checkout`, the host sees neither this repository nor its virtual environment.

        With `delay_seconds`, each packet to or from the host is held for that long.
        """
        self.hosts.append(Host(self, name, f"10.77.0.{len(self.hosts) + 10}", checkout, variables))
        self._plug_in(self.hosts[-1], name, delay_seconds)
        return self.hosts[-1]

    def _plug_in(self, host, name, delay_seconds):
        # From outside every namespace of processes, where the host's process has its number.
        outer = ["nsenter", f"--target={self.outer.pid}", "--net"]
        if delay_seconds is None:
            cable = f"ip link add {name} type veth peer name eth0"
        else:
            script = Path(__file__).with_name("slow_cable.py")
            command = [*outer, sys.executable, script, name, "eth0", str(delay_seconds)]
            self._cables.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert self._cables[-1].stdout.readline()
            cable = ""
        plug = f"{cable}\nip link set eth0 netns {host.pid}; ip link set {name} master bridge up"
        subprocess.run([*outer, "sh", "-ec", plug], check=True)
        host.as_root(f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")


class Host(_Namespace):
    def __init__(self, network, name, address, checkout, variables):
        self.address = address
        self.folder = network.folder / name
        self.home = self.folder / "home" / USER
        self.home.mkdir(parents=True)
        python = Path(os.path.realpath(sys.executable)).parent
        path = [*[str(Path(sys.executable).parent)] * checkout, str(python), "/usr/bin", "/bin"]
        self.variables = {
            "TEST_HOST_ADDRESS": address,
            "PYTHONPATH": SHARED,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            **variables,
        }
        self._login = {"HOME": HOME, "USER": USER, "LANG": "C.UTF-8", "PATH": ":".join(path)}
        self.write(".profile", f"PATH={shlex.quote(self._login['PATH'])}\n")
        self.write(".bashrc", "")
        self.write("ray_bootstrap_config.yaml", "{}\n")  # Without it, Ray's dashboard asks cloud addresses.
        os.chown(self.home, UID, UID)
        etc = {
            "passwd": f"root:x:0:0::/home:/bin/sh\nsshd:x:99:99::/run/sshd:/bin/false\n"
            f"{USER}:x:{UID}:{UID}::{HOME}:/bin/bash\n",
            "shadow": f"{USER}:*:::::::\n",
            "group": f"root:x:0:\n{USER}:x:{UID}:\n",
            "hosts": f"127.0.0.1 localhost\n{address} {name}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
        }
        for file, text in etc.items():
            (self.folder / file).write_text(text)
        own, root, prefix = f"/mnt/hosts/{name}", shlex.quote(str(ROOT)), shlex.quote(sys.base_prefix)
        setup = f"""
            hostname {name}
            mkdir -m 1777 {own}/tmp
            mount -t tmpfs none {root}
            for file in {" ".join(etc)}; do mount --bind {own}/$file /etc/$file; done
            mount --bind {own}/tmp /tmp
            mount --bind {own}/home /home
            for folder in /root /run /etc/ssh; do
                if test -d $folder; then mount -t tmpfs -o mode=755 none $folder; fi
            done
            mount -t tmpfs -o mode=1777 none /dev/shm
            mkdir -p /run/sshd {prefix}
            mount --bind /mnt/python {prefix}
            {f"mkdir -p {root}; mount --bind /mnt/checkout {root}" if checkout else ""}
            umount --lazy /mnt/hosts /mnt/checkout
        """
        super().__init__(network.outer.enter, setup)

    def write(self, name, text, mode=0o644):
        """A file in the user's home."""
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        for path in (file, *file.parents[: len(Path(name).parts) - 1]):
            os.chown(path, UID, UID)

    def start(self, script, **options):
        """Runs a shell script as the user, in the user's home."""
        variables = [f"{name}={value}" for name, value in (self._login | self.variables).items()]
        command = [*self.enter, f"--setuid={UID}", f"--setgid={UID}", "env", "-i", *variables, "bash", "-ec"]
        return subprocess.Popen([*command, f"cd\n{script}"], stdin=subprocess.DEVNULL, **options)

    def run(self, script, *, status=0):
        """Returns what it printed. That goes to a file, since a daemon would keep a pipe open."""
        log = self.folder / f"{time.monotonic_ns()}.out"
        with log.open("w") as file:
            returned = self.start(script, stdout=file, stderr=subprocess.STDOUT).wait()
        output = log.read_text(errors="replace")
        assert returned == status, f"{script} returned {returned}:\n{output[-6000:]}"
        return output

    def start_sshd(self, public_key):
        self.write(".ssh/authorized_keys", public_key)
        variables = " ".join(f'"{name}={value}"' for name, value in self.variables.items())
        config = (
            f"ListenAddress {self.address}\nPasswordAuthentication no\nStrictModes no\nSetEnv {variables}\n"
        )
        self.as_root(
            f"printf %s {shlex.quote(config)} > /etc/ssh/sshd_config\n"
            f"ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key\n{shutil.which('sshd')}"
        )

    def processes(self):
        """The names of those that are running."""
        namespace, names = os.readlink(f"/proc/{self.pid}/ns/pid"), []
        for process in psutil.process_iter(["name"]):
            try:
                if os.readlink(f"/proc/{process.pid}/ns/pid") == namespace:
                    names.append(process.info["name"])
            except OSError:
                continue
        return names
