"""The option of the modules that talk to the cluster."""


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  kubeconfig:
    description:
      - An administrator's kubeconfig, on the machine where the module runs. That machine needs the C(gpufleet) package.
      - Without it the module must run on a server, as root.
    type: path
"""
