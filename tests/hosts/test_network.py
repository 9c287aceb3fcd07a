"""The simulated network itself, on which the fault tests rely."""

import sys

CONNECT = """
import socket, sys
try:
    socket.create_connection((sys.argv[1], 9), 1)
except OSError as error:
    print(type(error).__name__)
"""


def test_hosts_reach_each_other_and_nothing_else(network, run):
    a, b = network.add_hosts(2, ipv6=True)

    def connect(target):
        return run([sys.executable, "-c", CONNECT, target], host=a).stdout.strip()

    assert b.sh("hostname") == "n2\n"
    assert connect("n2") == connect(b.ip6) == "ConnectionRefusedError"
    assert connect("nowhere.invalid") == "gaierror"
    assert a.sh("ip route show default") == ""
    b.drop("tcp dport 9")
    assert connect("n2") == "TimeoutError"
    b.stop_dropping()
    b.throttle("10mbit")
    b.add_interface("docker0", "172.17.0.1/16")
    assert connect("n2") == "ConnectionRefusedError"
