---
argument_specs:
  main:
    short_description: Save the cluster in a file on the controller
    description:
      - Writes one file with mode 0600, which holds the cluster's state, the server token and the hub's keys,
        encrypted in age's format. Each run makes a new backup, and says what opens it.
      - It interrupts nothing, and leaves nothing on the server.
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
      backup_passphrase:
        type: raw
        default: ""
        description: What to encrypt it to, of at least 12 characters. Keep it in a vault or a file, since other users
          can see a command line.
      backup_recipients:
        type: raw
        default: []
        description: Or else public keys, which start with C(age1), C(ssh-ed25519) or C(ssh-rsa). Each one's key opens it.
      backup_key_file:
        type: raw
        default: ~/.config/gpufleet/backup.key
        description: With neither, the key on the controller to encrypt it to. It is made if it is missing, but never on
          a controller that is a server, and is never replaced.
    examples: |
      - name: Back the cluster up
        hosts: hub
        become: true
        roles:
          - role: gpufleet.core.backup
            backup_dest: ~/backups/
