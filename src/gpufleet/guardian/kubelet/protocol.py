"""The part of kubelet's device-plugin and pod-resources APIs that the guardian speaks. Field numbers are kubelet's."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

VERSION = "v1beta1"
KUBELET_SOCKET = "kubelet.sock"
REGISTER = f"/{VERSION}.Registration/Register"
PLUGIN_SERVICE = f"{VERSION}.DevicePlugin"
LIST_PODS = "/v1.PodResourcesLister/List"
HEALTHY, UNHEALTHY = "Healthy", "Unhealthy"

# Each field is a name, a number and a type. A type in brackets repeats.
_LAYOUT: dict[str, list[tuple[str, int, str]]] = {
    "Empty": [],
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
    "ContainerResponse": [("cdi_devices", 5, "[CdiDevice]")],
    "AllocateResponse": [("containers", 1, "[ContainerResponse]")],
    "ContainerChoice": [("available", 1, "[string]"), ("required", 2, "[string]"), ("size", 3, "int32")],
    "PreferenceRequest": [("containers", 1, "[ContainerChoice]")],
    "PreferenceResponse": [("containers", 1, "[ContainerRequest]")],
    "HeldDevices": [("resource", 1, "string"), ("ids", 2, "[string]")],
    "Container": [("devices", 2, "[HeldDevices]")],
    "Pod": [("name", 1, "string"), ("namespace", 2, "string"), ("containers", 3, "[Container]")],
    "PodList": [("pods", 1, "[Pod]")],
}  # fmt: skip


def _build() -> dict[str, Any]:
    types = descriptor_pb2.FieldDescriptorProto
    scalars = {
        "bool": types.TYPE_BOOL,
        "int32": types.TYPE_INT32,
        "int64": types.TYPE_INT64,
        "string": types.TYPE_STRING,
    }
    file = descriptor_pb2.FileDescriptorProto(name="device_plugin.proto", package=VERSION, syntax="proto3")
    for name, layout in _LAYOUT.items():
        message = file.message_type.add(name=name)
        for field_name, number, written in layout:
            kind = written.strip("[]")
            field = message.field.add(name=field_name, number=number, type=scalars.get(kind, types.TYPE_MESSAGE))
            field.label = types.LABEL_OPTIONAL if kind == written else types.LABEL_REPEATED
            if kind not in scalars:
                field.type_name = f".{VERSION}.{kind}"
    classes = message_factory.GetMessages([file], descriptor_pool.DescriptorPool())
    return {name: classes[f"{VERSION}.{name}"] for name in _LAYOUT}


_MESSAGES = _build()
Empty = _MESSAGES["Empty"]
Options = _MESSAGES["Options"]
Registration = _MESSAGES["Registration"]
DeviceList = _MESSAGES["DeviceList"]
AllocateRequest = _MESSAGES["AllocateRequest"]
AllocateResponse = _MESSAGES["AllocateResponse"]
PreferenceRequest = _MESSAGES["PreferenceRequest"]
PreferenceResponse = _MESSAGES["PreferenceResponse"]
PreStartRequest = _MESSAGES["ContainerRequest"]
PodList = _MESSAGES["PodList"]
