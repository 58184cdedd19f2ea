"""Usage: slow_cable.py NAME NAME SECONDS. Joins two new network devices, and delays every packet.

Not every kernel has netem. It ends when its standard input closes.
"""

import contextlib
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque

TUNSETIFF, TAP_WITHOUT_PACKET_INFO = 0x400454CA, 0x1002


def device(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH", name.encode(), TAP_WITHOUT_PACKET_INFO))
    return descriptor


one, other, delay = device(sys.argv[1]), device(sys.argv[2]), float(sys.argv[3])
print(flush=True)
packets = deque()
while True:
    wait = max(0, packets[0][0] - time.monotonic()) if packets else None
    for end in select.select([one, other, 0], [], [], wait)[0]:
        if end == 0:
            sys.exit()
        packets.append((time.monotonic() + delay, one + other - end, os.read(end, 65_536)))
    while packets and packets[0][0] <= time.monotonic():
        _, end, packet = packets.popleft()
        with contextlib.suppress(OSError):  # That end is not up yet.
            os.write(end, packet)
