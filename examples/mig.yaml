---
# A named MIG layout, as NVIDIA's mig-parted reads it:
#
#   gpufleet sharing plan examples/mig.yaml --gpus A100-SXM4-40GB,A100-SXM4-40GB,A100-SXM4-40GB
#   gpufleet sharing load examples/mig.yaml
version: v1
mig-configs:
  training-and-inference:
    - devices: [0]
      mig-enabled: false
    - devices: [1]
      mig-enabled: true
      mig-devices:
        1g.5gb: 7
    - device-filter: "0x20B010DE"
      devices: [2]
      mig-enabled: true
      mig-devices:
        1g.5gb: 2
        2g.10gb: 1
        3g.20gb: 1
