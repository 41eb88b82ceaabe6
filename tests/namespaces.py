"""A private network of hosts, made of Linux namespaces. It needs no privileges."""

import shutil
import socket
import subprocess
import sys

import pytest

_SEND_SOCKET = """
import socket, sys
made = socket.socket(type=int(sys.argv[2]))
socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [made.fileno()])
"""


class Host:
    """Namespaces that last as long as a process that does nothing else."""

    def __init__(self, *unshare, address=""):
        self.address = address
        hold = [*unshare, "sh", "-c", "echo; exec cat"]
        self._holder = subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self._holder.stdout.readline():
            self.close()
            raise OSError("this user cannot make namespaces")
        self.pid = self._holder.pid
        self.prefix = [
            "nsenter",
            f"--target={self.pid}",
            "--user",
            "--net",
            "--mount",
            "--preserve-credentials",
        ]

    def shell(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)

    def socket(self, kind=socket.SOCK_STREAM):
        """A socket of this host, for use in the calling process."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [
                *self.prefix,
                sys.executable,
                "-Sc",
                _SEND_SOCKET,
                str(theirs.fileno()),
                str(int(kind)),
            ]
            subprocess.run(command, pass_fds=[theirs.fileno()], check=True)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])

    def close(self):
        self._holder.communicate()


class Network:
    """Hosts on one bridge, which know each other by name."""

    def __init__(self, directory):
        if missing := [tool for tool in ("unshare", "nsenter", "ip") if not shutil.which(tool)]:
            pytest.skip(f"network namespaces need {', '.join(missing)}")
        try:
            self._switch = Host("unshare", "--user", "--map-root-user", "--net", "--mount")
        except OSError as error:
            pytest.skip(str(error))
        self._switch.shell("ip link add name switch type bridge mcast_snooping 0; ip link set switch up")
        self._names = directory / "hosts"
        self._names.write_text("127.0.0.1 localhost\n")
        self._hosts = []

    def add(self, *names):
        number = len(self._hosts) + 1
        host = Host(*self._switch.prefix, "unshare", "--net", "--mount", address=f"10.77.0.{number}")
        self._hosts.append(host)
        with self._names.open("a") as file:
            print(host.address, *names, file=file)
        self._switch.shell(
            f"ip link add name port{number} type veth peer name eth0 netns {host.pid};"
            f"ip link set port{number} master switch up"
        )
        host.shell(
            f"ip link set lo up; ip address add {host.address}/24 dev eth0; ip link set eth0 up;"
            f"ip route add default dev eth0; mount --bind '{self._names}' /etc/hosts"
        )
        return host

    def cut(self, host):
        """Its packets vanish at the switch, so neither end gets an error."""
        self._switch.shell(f"ip link set port{self._hosts.index(host) + 1} nomaster")

    def restore(self, host):
        self._switch.shell(f"ip link set port{self._hosts.index(host) + 1} master switch")

    def close(self):
        for host in (*self._hosts, self._switch):
            host.close()
