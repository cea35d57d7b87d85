"""A card's MIG profiles and instances, through NVML. Only the guardian's children import this."""

import ctypes
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pynvml

# More than any card has, of instances or of places for them.
ROOM = 64
ENGINES = {
    "copy": "copyEngineCount",
    "decoder": "decoderCount",
    "encoder": "encoderCount",
    "jpeg": "jpegCount",
    "ofa": "ofaCount",
}
# The card lacks that profile, the library is too old to know it, or this caller may not ask.
_ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
)
# Someone destroyed the instance between two calls.
_GONE = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT)


def profiles(card: Any) -> list[Any]:
    kinds = range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
    found = (unless(_ABSENT, pynvml.nvmlDeviceGetGpuInstanceProfileInfo, card, kind) for kind in kinds)
    return sorted(filter(None, found), key=lambda info: (info.sliceCount, info.memorySizeMB, name_of(info)))


def compute_profiles(instance: Any) -> list[Any]:
    query, shared = (
        pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo,
        pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
    )
    kinds = range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
    return list(filter(None, (unless(_ABSENT, query, instance, kind, shared) for kind in kinds)))


def name_of(profile: Any) -> str:
    return str(profile.name).removeprefix("MIG").strip()


def describe(card: Any, profile: Any) -> dict[str, Any]:
    query, kind = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements, pynvml.c_nvmlGpuInstancePlacement_t
    places = unless(_ABSENT, _listed, query, card, profile.id, kind) or []
    return {
        "name": name_of(profile),
        "slices": profile.sliceCount,
        "most": profile.instanceCount,
        "starts": sorted(place.start for place in places),
        "size": places[0].size if places else 0,
        "memory_mib": profile.memorySizeMB,
        "multiprocessors": profile.multiprocessorCount,
        "engines": [[engine, getattr(profile, count)] for engine, count in ENGINES.items()],
    }


def gpu_instances(card: Any, offered: Sequence[Any]) -> Iterator[tuple[Any, Any, Any]]:
    """Each one's handle, its id and placement, and its profile."""
    for profile in offered:
        query, kind = pynvml.nvmlDeviceGetGpuInstances, pynvml.c_nvmlGpuInstance_t
        for handle in unless(_ABSENT, _listed, query, card, profile.id, kind) or []:
            if info := unless(_GONE, pynvml.nvmlGpuInstanceGetInfo, handle):
                yield handle, info, profile


def compute_instances(instance: Any) -> list[Any]:
    query, kind = pynvml.nvmlGpuInstanceGetComputeInstances, pynvml.c_nvmlComputeInstance_t
    return [handle for profile in compute_profiles(instance) for handle in _listed(query, instance, profile.id, kind)]


def instances(card: Any, offered: Sequence[Any]) -> list[dict[str, Any]]:
    """The MIG devices. A GPU instance with no compute instance is none, since nothing can run on it."""
    wholes = {info.id: (info.placement, name_of(profile)) for _, info, profile in gpu_instances(card, offered)}
    count = pynvml.nvmlDeviceGetMaxMigDeviceCount(card) if wholes else 0
    found = filter(None, (unless(_GONE, _device, card, index, wholes) for index in range(count)))
    return sorted(found, key=lambda each: (each["start"], each["profile"], each["compute_instance"]))


def _device(card: Any, index: int, wholes: dict[int, tuple[Any, str]]) -> dict[str, Any] | None:
    device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
    if (whole := pynvml.nvmlDeviceGetGpuInstanceId(device)) not in wholes:
        return None
    place, profile = wholes[whole]
    share = re.search(r"MIG (\d+c\.)", pynvml.nvmlDeviceGetName(device))
    return {
        "uuid": pynvml.nvmlDeviceGetUUID(device),
        "profile": (share[1] if share else "") + profile,
        "start": place.start,
        "size": place.size,
        "gpu_instance": whole,
        "compute_instance": pynvml.nvmlDeviceGetComputeInstanceId(device),
    }


def _listed(query: Callable[..., Any], owner: Any, profile_id: int, kind: Any) -> list[Any]:
    array, count = (kind * ROOM)(), ctypes.c_uint(ROOM)
    query(owner, profile_id, array, ctypes.byref(count))
    return list(array[: count.value])


def unless(codes: Sequence[int], query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in codes:
            raise
    return None
