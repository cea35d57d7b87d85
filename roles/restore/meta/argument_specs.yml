---
argument_specs:
  main:
    short_description: Bring the servers back to a backup
    description:
      - Checks the backup, its key and every server, gives the first server the backup's state and keys, and empties
        the others. It takes the settings of the role C(k3s). The roles of C(site) must follow, as they do in the playbook.
      - The API and the hub are away meanwhile, and all changes since the backup are undone. Pods that the backup does
        not know are ended.
      - To undo it, restore a backup that was taken just before. Each server's earlier data also stays, in
        C(/var/lib/rancher/k3s/before-restore-*).
    options:
      restore_src:
        type: raw
        default: ""
        description: The file that the role C(backup) wrote, on the controller. It must be given.
      restore_allow_overwrite:
        type: bool
        default: false
        description: Consent to restoring onto servers that hold a cluster.
      restore_passphrase:
        type: raw
        default: "{{ backup_passphrase | default('') }}"
        description: The passphrase, if the backup was encrypted to one.
      restore_key_file:
        type: raw
        default: "{{ backup_key_file | default('~/.config/gpufleet/backup.key') }}"
        description: Or else the file on the controller with its key, which is age's, or an SSH key with no passphrase.
    examples: |
      - name: Restore a fresh server
        hosts: hub
        become: true
        roles:
          - role: gpufleet.core.restore
            restore_src: fleet.tar.gz

      - name: Bring the rest up
        ansible.builtin.import_playbook: gpufleet.core.site
