---
argument_specs:
  main:
    short_description: Save the cluster in a file on the controller
    description:
      - Writes one file with mode 0600, which holds the cluster's state, the server token and the hub's keys. Each run
        makes a new backup.
      - It interrupts nothing, and leaves nothing on the server.
    author: The gpufleet authors
    options:
      backup_dest:
        type: raw
        default: ""
        description:
          - A folder or a file on the controller. It must be given, and a new folder must end in a slash.
          - A file that is there is replaced only if it is a backup of the same cluster.
      backup_server:
        type: str
        default: "{{ inventory_hostname }}"
        description: The inventory name of a server. The playbook takes the first of C(gpufleet_servers) that answers.
    examples: |
      - name: Back the cluster up
        hosts: hub
        become: true
        roles:
          - role: gpufleet.core.backup
            backup_dest: ~/backups/
