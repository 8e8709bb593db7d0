"""Measures the network route beside iperf3, on a rate-limited link between two network namespaces. Needs root.

    python bench/net_link.py [--gbits 0.1 1 10] [--policies balanced]

The namespaces are joined only to each other, and deleted at the end. Exits 1 if the route uses 90% of a rate or less.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

BENCH_NET = str(Path(__file__).resolve().parents[1] / "build/bench/bench_net")
SPACES = [f"weft-n-{os.getpid()}-{end}" for end in range(2)]
ADDRESSES = ["10.77.0.1", "10.77.0.2"]


def inside(end: int, command: str) -> list[str]:
    return ["ip", "netns", "exec", SPACES[end], *command.split()]


@contextmanager
def limited_link(gbits: float, queue_ms: int = 5) -> Iterator[None]:
    # Being terminated must delete the namespaces too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as cleanup:
        for space in SPACES:
            subprocess.run(["ip", "netns", "add", space], check=True)
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", space], check=True)
        subprocess.run(inside(0, f"ip link add wire type veth peer name wire netns {SPACES[1]}"), check=True)
        # The bucket holds a millisecond of traffic.
        burst = max(int(gbits * 1e9 / 8 / 1000), 128 << 10)
        for end in range(2):
            for command in (
                f"ip address add {ADDRESSES[end]}/24 dev wire",
                "ip link set wire up",
                "ip link set lo up",
                f"tc qdisc add dev wire root tbf rate {gbits}gbit burst {burst} latency {queue_ms}ms",
            ):
                subprocess.run(inside(end, command), check=True)
        yield


@contextmanager
def running(command: list[str]) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def iperf3(seconds: int) -> tuple[float, float, float]:
    """Bits a second, and the cores that the sender and the receiver use."""
    with running(inside(1, "iperf3 --server --one-off --json")) as server:
        while server.poll() is None and not subprocess.check_output(inside(1, "ss --listening --tcp --no-header")):
            time.sleep(0.01)
        sender = json.loads(subprocess.check_output(inside(0, f"iperf3 -c {ADDRESSES[1]} -t {seconds} --json")))["end"]
        receiver = json.loads(server.communicate()[0])["end"]
    cores = [end["cpu_utilization_percent"]["host_total"] / 100 for end in (sender, receiver)]
    return sender["sum_received"]["bits_per_second"], cores[0], cores[1]


def weft(policy: str, size: int) -> tuple[Any, Any]:
    """What the sender and the receiver report."""
    options = f"link --host {ADDRESSES[0]} --policy {policy} --bytes {size} --rank".split()
    with running([*inside(1, ""), BENCH_NET, *options, "1"]) as receiver:
        sender = subprocess.check_output([*inside(0, ""), BENCH_NET, *options, "0"])
        return json.loads(sender), json.loads(receiver.communicate()[0])


def microseconds(times: list[float]) -> str:
    return " / ".join(f"{seconds * 1e6:.0f}" for seconds in times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gbits", type=float, nargs="+", default=[0.1, 1, 10])
    parser.add_argument("--policies", nargs="+", default=["latency", "balanced", "bandwidth"])
    parser.add_argument("--seconds", type=int, default=3, help="for each transfer")
    options = parser.parse_args()
    if os.geteuid() != 0:
        parser.error("making network namespaces needs root")
    for program in ("ip", "tc", "iperf3", BENCH_NET):
        if not shutil.which(program):
            parser.error(f"{program} is missing; install iproute2 and iperf3, and build the target bench_net")

    print("Cores are the sender's / the receiver's. Round trips are of 8 bytes, as median / 99th percentile in µs.")
    print("| Gbit/s | Program | Share of the rate | Against iperf3 | Cores | Idle round trip | Under load |")
    print("|---|---|---|---|---|---|---|")
    shares = []
    for gbits in options.gbits:
        rate = gbits * 1e9
        with limited_link(gbits):
            peer, sending, receiving = iperf3(options.seconds)
            print(f"| {gbits:g} | iperf3 | {peer / rate:.1%} | | {sending:.2f} / {receiving:.2f} | | |", flush=True)
            for policy in options.policies:
                sender, receiver = weft(policy, int(rate / 8 * options.seconds))
                shares.append(sender["bits_per_s"] / rate)
                print(
                    f"| {gbits:g} | `{policy}` | {shares[-1]:.1%} | {sender['bits_per_s'] / peer:.2f} "
                    f"| {sender['cores']:.2f} / {receiver['cores']:.2f} | {microseconds(sender['idle_round_trip_s'])} "
                    f"| {microseconds(sender['loaded_round_trip_s'])} |",
                    flush=True,
                )
    return 0 if min(shares) > 0.9 else 1


if __name__ == "__main__":
    sys.exit(main())
