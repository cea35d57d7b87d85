---
# Copy this file and put your own machines in it. Each needs SSH, sudo and Python 3.
all:
  vars:
    ansible_user: admin
    # Where the nodes and kubectl reach the server. Without it they use the server's own address.
    gpufleet_hub_address: hub.example.org
    # With true, a node that needs a reboot for its driver gets one.
    gpufleet_allow_reboot: false

# The first server starts the cluster. A server with cards may be listed under gpufleet_nodes too.
gpufleet_servers:
  hosts:
    hub:
      ansible_host: 192.0.2.10

gpufleet_nodes:
  hosts:
    gpu-1:
      ansible_host: 192.0.2.11
    gpu-2:
      ansible_host: 192.0.2.12
