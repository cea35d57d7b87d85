---
argument_specs:
  main:
    short_description: Find a server that answers, and learn about its cluster
    description:
      - Asks one server after another, once for all hosts. It changes nothing, and does not fail if none answers.
      - Its results are C(cluster_info_server), which is the one that answered or else the first, and C(cluster_info_result),
        which is that server's C(cluster) from M(gpufleet.core.k3s_cluster_info).
      - C(tasks_from=survey) asks through M(gpufleet.core.survey), which only a server with the controller's code answers.
    options:
      cluster_info_candidates:
        type: list
        elements: str
        default: "{{ k3s_servers | default([inventory_hostname]) }}"
        description: The inventory names of the servers.
    examples: |
      - name: Pause a rack through whichever server is up
        hosts: rack_3
        become: true
        vars:
          cluster_info_candidates: [hub-1, hub-2, hub-3]
        roles:
          - role: gpufleet.core.cluster_info
          - role: gpufleet.core.node_drain
            node_drain_server: "{{ cluster_info_server }}"
