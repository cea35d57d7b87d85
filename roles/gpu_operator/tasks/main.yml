---
- name: Have one backend on each node
  tags: [gpu_operator]
  block:
    # One include: a host that skips the role would otherwise cost a process for each of its tasks.
    - name: Set each node's backend
      ansible.builtin.include_tasks: backend.yml
