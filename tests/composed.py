"""compose.yaml's services, run by their own commands in network namespaces instead of containers."""

import os
import re
import subprocess
from pathlib import Path

import yaml
from harness import STREAMHUB, Process, WsClient

ROOT = Path(__file__).parents[1]
_INNERMOST_VARIABLE = re.compile(r"\$\{(\w+):-([^${}]*)\}")


def read_env_file(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines() if re.match(r"\w+=", line))


def read_services(variables):
    def filled(value):
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [filled(item) for item in value]
        while isinstance(value, str) and _INNERMOST_VARIABLE.search(value):
            value = _INNERMOST_VARIABLE.sub(lambda match: variables.get(match[1]) or match[2], value)
        return value

    return filled(yaml.safe_load((ROOT / "compose.yaml").read_text())["services"])


class Project:
    """What `docker compose` would run on one machine. Volumes are directories of `directory`."""

    def __init__(self, directory, variables):
        self.directory = directory
        self.services = read_services(variables)
        self.hosts = {}  # where each service runs
        self.running = {}
        self._started = []
        self._clients = []

    def _resolve(self, name, command):
        """A command's arguments and environment, with each mount point replaced by what is mounted there."""
        service = self.services[name]
        mounts = {}
        for source, target, *_ in (volume.split(":") for volume in service.get("volumes", [])):
            mounts[target] = (ROOT if source.startswith((".", "/")) else self.directory) / source
            mounts[target].mkdir(parents=True, exist_ok=True)

        def outside(word):
            target = re.match(r"/\w*|", word)[0]
            return f"{mounts[target]}{word.removeprefix(target)}" if target else word

        assert command[0] == "streamhub"
        environment = {key: outside(value) for key, value in service.get("environment", {}).items()}
        return [outside(word) for word in command[1:]], environment

    def start(self, name):
        arguments, environment = self._resolve(name, self.services[name]["command"])
        self.running[name] = Process(*arguments, env=environment, prefix=self.hosts[name].prefix)
        self._started.append((name, self.running[name]))

    def execute(self, name, command=None):
        """Run a command to its end as the service would: by default, its own."""
        arguments, environment = self._resolve(name, command or self.services[name]["command"])
        prefix = self.hosts[name].prefix if name in self.hosts else []
        return subprocess.run(
            [*prefix, *STREAMHUB, *arguments], env=os.environ | environment, timeout=60
        ).returncode

    def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.execute(name, command) == 0

    def control_token(self):
        """From the link that the gateway prints as it starts."""
        while not (found := re.match(r"control:.*token=(.+)", self.running["gateway"].line())):
            pass
        return found[1]

    def connect(self, host, token):
        address = (self.hosts["gateway"].address, 8090)
        connection = host.socket()
        connection.connect(address)
        self._clients.append(WsClient(f"ws://{address[0]}:8090/ws?token={token}", sock=connection))
        self._clients[-1].call("subscribe", signals=[])
        return self._clients[-1]

    def close(self):
        for _, process in self._started:
            process.kill()
        for client in self._clients:
            client.close()
        log = "".join(f"--- {name}\n{process.log}" for name, process in self._started)
        print(log)
        assert "Traceback" not in log
