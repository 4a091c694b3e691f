"""Which user of this computer a connection comes from. Only Linux tells."""

import ipaddress
import os
import struct
from pathlib import Path

_TABLES = {4: Path("/proc/net/tcp"), 6: Path("/proc/net/tcp6")}
_MAPPED = bytes(10) + b"\xff\xff"  # an IPv6 socket may call an IPv4 address

Endpoint = tuple[str, int]


def can_identify_callers() -> bool:
    return _TABLES[4].exists()


def is_own_user(client: Endpoint, server: Endpoint) -> bool:
    """Whether the caller's socket is of this process's user, or of root, who can read any file."""
    packed = [ipaddress.ip_address(host).packed for host, _ in (client, server)]
    spellings = [(6, b"")] if len(packed[0]) > 4 else [(4, b""), (6, _MAPPED)]
    for version, prefix in spellings:
        pair = f"{_spell(prefix + packed[0], client[1])} {_spell(prefix + packed[1], server[1])}"
        lines = _TABLES[version].read_text().splitlines() if _TABLES[version].exists() else []
        for line in (line for line in lines if pair in line):
            user, _, inode = line.split()[7:10]
            if inode != "0":  # a socket that was closed is listed as root's
                return int(user) in (0, os.geteuid())
    return False


def _spell(address: bytes, port: int) -> str:
    """An endpoint as proc(5) lists it: words in the machine's byte order, in hexadecimal."""
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", address)) + f":{port:04X}"
