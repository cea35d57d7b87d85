/* What the two halves of the stand-in library share. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "nvml.h"

#define MAX_CARDS 64
#define TRY(call)                                \
    do {                                         \
        int code_ = (call);                      \
        if (code_ != NVML_SUCCESS) return code_; \
    } while (0)

/* A card, or with a parent one of its MIG devices. */
struct card {
    char address[32];
    unsigned domain, bus, device;
    int descriptor;
    FILE *clients;
    struct card *parent;
    unsigned gpu_instance, compute_instance;
};

#pragma GCC visibility push(hidden)
FILE *open_state(const struct card *card, const char *name, const char *mode);
int remove_state(const struct card *card, const char *name);
bool read_text(const struct card *card, const char *name, char text[static 128]);
bool has(const struct card *card, const char *name);
int copy_out(const char *value, char *text, unsigned size);
int reach(const struct card *card);
int get_number(const struct card *card, const char *name, unsigned *number);
unsigned position_of(const struct card *card);
bool open_node(const char *path, const char *numbers, int *descriptor);
/* How many contexts a card or a MIG device has, of any kind. */
unsigned contexts(const struct card *card);

int reach_mig(const struct card *device);
int mig_uuid(const struct card *device, char *text, unsigned size);
int mig_name(const struct card *device, char *text, unsigned size);
int find_mig(struct card *card, const char *uuid, nvmlDevice_t *device);
#pragma GCC visibility pop
