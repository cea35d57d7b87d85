"""The device plugins, and the pods that kubelet has given devices to."""
