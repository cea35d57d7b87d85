# How this machine is lent. A change applies as soon as it is saved.
version: 1

# card: your use withdraws the cards in use. node: it withdraws every card.
scope: card

# Cards that are never lent, by UUID or PCI address.
keep: []

# For a job on a card that you use or keep. wait: it finishes. evict: it is ended.
on_conflict: evict

# The time that a job gets to end, after an eviction or `gpufleet node reclaim`.
grace: 2m

# How long a card must be unused before it is lent again.
quiet: 0s

# always, never, or a list of windows in this machine's time zone, such as Mon-Fri 18:00-08:00.
hours:
- Mon-Sun 00:00-24:00

# Programs that do not count as use, beside monitors, NVIDIA's daemons and the desktop.
ignore:
- blender
