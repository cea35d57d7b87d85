"""The decisions as kubelet, the Node, the status files and Prometheus get them."""
