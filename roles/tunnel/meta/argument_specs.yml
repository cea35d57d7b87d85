---
argument_specs:
  main:
    short_description: Keep a reverse SSH tunnel from each node to the hub
    description:
      - Runs C(ssh -R) under systemd on a registered node, as the user C(gpufleet-tunnel). With consent, the fleet's
        administrators can log in as root through it. On a server it also runs the endpoint, an unprivileged sshd.
      - It installs OpenSSH if that is missing, and then leaves the system's sshd disabled. It never changes an sshd
        that the machine has.
      - A changed setting restarts the tunnel, which ends the logins that use it. Pods do not depend on it.
      - To withdraw consent, run C(sudo gpufleet node remote-admin off). The C(uninstall) playbook removes the rest.
      - C(tasks_from=settings) runs nothing, and gives its defaults and C(tunnel_survey), for M(gpufleet.core.survey).
    options:
      tunnel_endpoint:
        type: bool
        default: false
        description: Whether this host is a server, and so accepts tunnels. The C(site) playbook sets it.
      tunnel_port:
        type: raw
        default: "{{ gpufleet_tunnel_port | default(2222) }}"
        description: The endpoint's port, the same on every server. Nodes learn it from the hub.
      tunnel_remote_admin:
        type: raw
        default: "{{ gpufleet_remote_admin | default('') }}"
        description: >-
          Whether the fleet's administrators may log in as root through the tunnel. If empty, the machine keeps its
          last choice, and a new machine allows it unless it is lent.
      tunnel_lent:
        type: raw
        default: "{{ gpufleet_lent | default(false) }}"
        description: Whether the machine is lent by its owner.
      tunnel_node_name:
        type: raw
        default: "{{ gpufleet_node_name | default('') }}"
        description: The machine's name in Kubernetes. If empty, the one it joined under, or one from its hostname.
      tunnel_trust_new_keys:
        type: raw
        default: false
        description: >-
          Whether to replace the endpoint's host key and the administrators' key, which were pinned at install, with
          those that the hub names now. Set it for one run only.
      tunnel_timeout:
        type: raw
        default: 60
        description: How many seconds to wait for the tunnel.
    examples: |
      - name: Keep a tunnel that allows no login
        hosts: gpu_nodes
        become: true
        roles:
          - role: gpufleet.core.tunnel
            tunnel_remote_admin: false
