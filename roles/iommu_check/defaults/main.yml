---
iommu_check_gpus: []
iommu_check_required: false
