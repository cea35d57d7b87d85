apiVersion: v1
kind: Node
metadata:
  annotations:
    gpufleet.io/mode-answer: '{"version":1,"id":"4f4e1e6e4118eae7","refusal":"","failed":false}'
    gpufleet.io/mode-request: '{"version":1,"id":"4f4e1e6e4118eae7","mode":"vfio","addresses":["0000:61:00.0"],"at":1798776613,"cards":1}'
    gpufleet.io/passthrough: '{"version":1,"iommu":true,"kvm":true,"cards":[{"address":"0000:21:00.0","pci_id":"10de:1ff2","mode":"nvidia","uuid":"GPU-4a85f600-f36d-59c4-8ca1-5d1498c0402c","name":"NVIDIA T400","iommu_group":14,"ok":true,"reasons":[],"allowed":false,"on_demand":false,"kept":false},{"address":"0000:61:00.0","pci_id":"10de:1ff2","mode":"vfio","uuid":"GPU-eb5eb8e3-efe1-5797-a764-82768400ed98","name":"NVIDIA T400","iommu_group":15,"ok":true,"reasons":[],"allowed":true,"on_demand":true,"kept":false}]}'
  name: gpu-1
