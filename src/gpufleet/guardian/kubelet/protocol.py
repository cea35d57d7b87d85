"""The part of kubelet's device-plugin and pod-resources APIs that the guardian speaks. Field numbers are kubelet's.

A message is a dictionary. These few types need no protobuf library, which would take 4 MB.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

VERSION = "v1beta1"
KUBELET_SOCKET = "kubelet.sock"
REGISTER = f"/{VERSION}.Registration/Register"
PLUGIN_SERVICE = f"{VERSION}.DevicePlugin"
LIST_PODS = "/v1.PodResourcesLister/List"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"

# Each field is a name, a number and a type. A type in brackets repeats.
_LAYOUT: dict[str, list[tuple[str, int, str]]] = {
    "Options": [("pre_start_required", 1, "bool"), ("preferred_allocation", 2, "bool")],
    "Registration": [("version", 1, "string"), ("endpoint", 2, "string"), ("resource", 3, "string"),
                     ("options", 4, "Options")],
    "NumaNode": [("id", 1, "int64")],
    "Topology": [("nodes", 1, "[NumaNode]")],
    "Device": [("id", 1, "string"), ("health", 2, "string"), ("topology", 3, "Topology")],
    "DeviceList": [("devices", 1, "[Device]")],
    "ContainerRequest": [("ids", 1, "[string]")],
    "AllocateRequest": [("containers", 1, "[ContainerRequest]")],
    "CdiDevice": [("name", 1, "string")],
    "Variable": [("name", 1, "string"), ("value", 2, "string")],
    "DeviceFile": [("container_path", 1, "string"), ("host_path", 2, "string"), ("permissions", 3, "string")],
    "ContainerResponse": [("variables", 1, "[Variable]"), ("files", 3, "[DeviceFile]"),
                          ("cdi_devices", 5, "[CdiDevice]")],
    "AllocateResponse": [("containers", 1, "[ContainerResponse]")],
    "ContainerChoice": [("available", 1, "[string]"), ("required", 2, "[string]"), ("size", 3, "int32")],
    "PreferenceRequest": [("containers", 1, "[ContainerChoice]")],
    "PreferenceResponse": [("containers", 1, "[ContainerRequest]")],
    "HeldDevices": [("resource", 1, "string"), ("ids", 2, "[string]")],
    "Container": [("devices", 2, "[HeldDevices]")],
    "Pod": [("name", 1, "string"), ("namespace", 2, "string"), ("containers", 3, "[Container]")],
    "PodList": [("pods", 1, "[Pod]")],
    # The same two, with the containers left unread.
    "PodOutline": [("name", 1, "string"), ("namespace", 2, "string"), ("containers", 3, "[bytes]")],
    "PodOutlines": [("pods", 1, "[PodOutline]")],
}  # fmt: skip
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_NUMBERS = ("bool", "int32", "int64")


def encode(kind: str, message: Mapping[str, Any]) -> bytes:
    """A field that is absent or None is left out."""
    parts = []
    for name, number, written in _LAYOUT[kind]:
        if (given := message.get(name)) is None:
            continue
        inner = written.strip("[]")
        for value in [given] if inner == written else given:
            if inner in _NUMBERS:
                parts += [_varint(number << 3 | _VARINT), _varint(value % 2**64)]
            else:
                content = value.encode() if inner == "string" else encode(inner, value)
                parts += [_varint(number << 3 | _SIZED), _varint(len(content)), content]
    return b"".join(parts)


def device_entries(ids: Sequence[str], rest: Mapping[str, Any]) -> list[bytes]:
    """The parts of a DeviceList for devices that differ only in their ids. `encode` would take ten times as long."""
    tail = encode("Device", rest)
    names = [name.encode() for name in ids]
    samples = {size: encode("DeviceList", {"devices": [{"id": "x" * size, **rest}]}) for size in set(map(len, names))}
    heads = {size: sample[: -size - len(tail)] for size, sample in samples.items()}
    return [heads[len(name)] + name + tail for name in names]


def decode(kind: str, data: bytes) -> dict[str, Any]:
    """With every field of the layout, and no other. Raises ValueError."""
    found, message = list(_fields(data)), {}
    for name, number, written in _LAYOUT[kind]:
        inner = written.strip("[]")
        values = [_value(inner, raw) for each, raw in found if each == number]
        if inner == written:
            message[name] = values[-1] if values else _value(inner, 0 if inner in _NUMBERS else b"")
        else:
            message[name] = values
    return message


def _value(kind: str, raw: int | bytes) -> Any:
    if isinstance(raw, int) != (kind in _NUMBERS):
        raise ValueError(f"a field is no {kind}")
    if isinstance(raw, int):
        return bool(raw) if kind == "bool" else (raw + 2**63) % 2**64 - 2**63
    return raw if kind == "bytes" else raw.decode() if kind == "string" else decode(kind, raw)


def _fields(data: bytes) -> Iterator[tuple[int, int | bytes]]:
    at = 0
    while at < len(data):
        tag, at = _read_varint(data, at)
        number, wire = tag >> 3, tag & 7
        if wire == _VARINT:
            value, at = _read_varint(data, at)
            yield number, value
            continue
        size, at = _read_varint(data, at) if wire == _SIZED else (_FIXED_BYTES.get(wire, -1), at)
        if not 0 <= size <= len(data) - at:
            raise ValueError(f"field {number} is cut short, or of an unknown type")
        yield number, data[at : at + size]
        at += size


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """And where it ends."""
    value = 0
    for place, digit in enumerate(data[at : at + 10]):
        value |= (digit & 0x7F) << 7 * place
        if digit < 0x80:
            return value, at + place + 1
    raise ValueError("a number does not end")
