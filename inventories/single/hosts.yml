---
# This machine, as both the server and a GPU node.
gpufleet_servers:
  hosts:
    localhost:
      ansible_connection: local
      ansible_python_interpreter: /usr/bin/python3
gpufleet_nodes:
  hosts:
    localhost:
