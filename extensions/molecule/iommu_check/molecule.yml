---
# A bare machine with an IOMMU, and one without. Turning one on takes a real kernel, which tests/vm has.
{}
