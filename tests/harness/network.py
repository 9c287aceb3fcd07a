"""Simulated hosts: namespaces on a bridge, which has a namespace of its own.

Nothing is named or linked in the machine's own namespaces, so no packet can leave, and all of it
goes away with the processes that hold it.
"""

import json
import os
import subprocess

from harness.process import PATIENCE, environment, wait_until


class Namespace:
    daemon_socket = "none"

    def __init__(self, spawn):
        self._holder = spawn(
            ["unshare", "--net", "--mount", "--uts", "--ipc", "sh", "-c", "echo up; exec cat"]
        )
        wait_until(lambda: self._holder.stdout or self._holder.stderr, "a namespace")
        assert self._holder.stdout, self._holder.stderr
        self.pid = self._holder.pid

    def enter(self, cwd=None):
        """The command that runs another in here."""
        where = f"--wdns={cwd or os.getcwd()}"
        return ["nsenter", "--target", str(self.pid), "--net", "--mount", "--uts", "--ipc", where]

    def sh(self, script, stdin=""):
        """Runs a shell script in here, which must succeed, and returns its output."""
        done = subprocess.run(
            [*self.enter(), "sh", "-ec", script],
            input=stdin,
            capture_output=True,
            text=True,
            env=environment(),
            timeout=PATIENCE,
        )
        assert done.returncode == 0, f"{script}: {done.stderr}"
        return done.stdout

    def throttle(self, rate, device="eth0"):
        """Limits what the device sends to a rate such as "10mbit"."""
        # A bucket that holds no whole offloaded packet makes the shaper itself lose a third.
        self.sh(f"tc qdisc replace dev {device} root tbf rate {rate} burst 128kb latency 200ms")

    def bytes_sent(self, device="eth0"):
        return json.loads(self.sh(f"ip -s -j link show {device}"))[0]["stats64"]["tx"]["bytes"]


class Host(Namespace):
    """Has eth0, its own hostname, /dev/shm and /etc/hosts, and a name server that refuses."""

    def __init__(self, spawn, folder, name, ip, ip6):
        super().__init__(spawn)
        self.name = name
        self.ip = ip
        self.ip6 = ip6
        folder.mkdir()
        self._hosts = folder / "hosts"
        self._hosts.write_text("127.0.0.1 localhost\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        self.sh(f"""
            for file in hosts resolv.conf nsswitch.conf; do
                mount --bind {folder}/$file /etc/$file
            done
            if [ -d /run/nscd ]; then mount -t tmpfs none /run/nscd; fi
            mount -t tmpfs none /dev/shm
            hostname {name}
            ip link set lo up
        """)

    def resolve(self, name, address):
        """Adds a line to /etc/hosts, which running processes see too."""
        with self._hosts.open("a") as hosts:
            hosts.write(f"{address} {name}\n")

    def drop(self, match, hook="input", verdict="drop"):
        """Drops packets that match an nftables expression, such as "tcp dport 29700"."""
        self.sh(
            "nft -f -",
            f"table inet test {{ chain {hook} {{\n"
            f"type filter hook {hook} priority 0;\n{match} {verdict}\n}}\n}}\n",
        )

    def stop_dropping(self):
        self.sh("nft flush ruleset")

    def add_interface(self, name, cidr):
        """Adds an interface that is up and leads nowhere, as docker0 does."""
        self.sh(f"""
            ip link add {name} type bridge
            ip link add {name}-a master {name} up type veth peer name {name}-b
            ip link set {name}-b up
            ip address add {cidr} dev {name}
            ip link set {name} up
        """)


class Network:
    def __init__(self, spawn, folder):
        self._spawn = spawn
        self._folder = folder
        self.hosts = []
        self.switch = Namespace(spawn)
        self.switch.sh("ip link add br0 up type bridge mcast_snooping 0")

    def add_host(self, name=None, ipv4=True, ipv6=False):
        """Adds host n1, n2... at 10.77.0.N and fd77::N, on the switch's port `portN`.

        All hosts resolve each other's names.
        """
        n = len(self.hosts) + 1
        host = Host(
            self._spawn,
            self._folder / f"host{n}",
            name or f"n{n}",
            ip=f"10.77.0.{n}" if ipv4 else None,
            ip6=f"fd77::{n}" if ipv6 else None,
        )
        self.switch.sh(f"ip link add port{n} master br0 up type veth peer eth0 netns {host.pid}")
        script = ["ip link set eth0 addrgenmode none"] if not ipv6 else []
        script += [f"ip address add {host.ip}/24 dev eth0"] if ipv4 else []
        script += [f"ip address add {host.ip6}/64 dev eth0 nodad"] if ipv6 else []
        host.sh("\n".join([*script, "ip link set eth0 up"]))
        for other in self.hosts:
            other.resolve(host.name, host.ip or host.ip6)
            host.resolve(other.name, other.ip or other.ip6)
        host.resolve(host.name, host.ip or host.ip6)
        self.hosts.append(host)
        return host

    def add_hosts(self, count, **options):
        return [self.add_host(**options) for _ in range(count)]
