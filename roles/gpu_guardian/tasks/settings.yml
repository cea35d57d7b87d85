---
# No tasks: importing this makes the role's settings visible to other roles.
[]
