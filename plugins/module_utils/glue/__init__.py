"""The only part of module_utils that imports Ansible."""
