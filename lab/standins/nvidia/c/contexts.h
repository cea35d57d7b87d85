/* A context is a lock on one byte of a file. Where that byte lies says which compute instance it runs on. */
#pragma once

#define GPU_INSTANCES 15
#define COMPUTE_INSTANCES 8
/* The first span is the whole card's. */
#define CONTEXT_SPAN (1 << 24)
#define SPAN_OF(gi, ci) (1 + (gi) * COMPUTE_INSTANCES + (ci))

/* The driver's numbering of capability nodes, as /proc/driver/nvidia-caps/mig-minors lists it. */
#define GI_CAPABILITY(minor, gi) (3 + ((minor) * GPU_INSTANCES + (gi)) * (1 + COMPUTE_INSTANCES))
#define CI_CAPABILITY(minor, gi, ci) (GI_CAPABILITY(minor, gi) + 1 + (ci))
#define CAPABILITY_NODE "/dev/nvidia-caps/nvidia-cap%u"
