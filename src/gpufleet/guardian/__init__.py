"""The guardian: the kubelet device plugin that offers a node's cards to the cluster."""
