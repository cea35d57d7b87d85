"""A QEMU guest with a real kernel, a real GRUB and a virtual IOMMU, for what containers cannot show."""
