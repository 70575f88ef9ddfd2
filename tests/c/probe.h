/* A cache of one head and one sequence. Unless a test says otherwise, keys are zero and each value
 * is its token's position, so an output is the mean visible position. */
#pragma once

#include "check.h"

enum { MOST_TOKENS = 512 };

typedef struct {
  sinkwell_cache* cache;
  sinkwell_sequence* sequence;
  /* For the open step. */
  sinkwell_attention_args args;
  float queries[MOST_TOKENS], keys[MOST_TOKENS], values[MOST_TOKENS], out[MOST_TOKENS];
} Probe;

static inline sinkwell_layer plain_layer(void) {
  return (sinkwell_layer){.size = sizeof(sinkwell_layer),
                          .kv_heads = 1,
                          .head_dim = 1,
                          .storage = SINKWELL_STORAGE_F32};
}

static inline Probe* new_probe(sinkwell_layer layer, const sinkwell_cache_options* options) {
  Probe* probe = calloc(1, sizeof *probe);
  const sinkwell_layer* layers = &layer;
  OK(sinkwell_cache_new(&layers, 1, options, &probe->cache));
  OK(sinkwell_cache_new_sequence(probe->cache, &probe->sequence));
  return probe;
}

/* In the order that needs the library to keep each thing alive for the next. */
static inline void free_probe(Probe* probe) {
  sinkwell_cache_free(probe->cache);
  sinkwell_sequence_free(probe->sequence);
  sinkwell_step_free(probe->args.step);
  free(probe);
}

static inline void begin(Probe* probe, int64_t tokens, const int64_t* parents) {
  const sinkwell_step_entry entry = {probe->sequence, tokens, parents};
  sinkwell_step_free(probe->args.step);
  probe->args =
      (sinkwell_attention_args){.size = sizeof probe->args,
                                .query = {probe->queries, SINKWELL_DTYPE_F32, {tokens, 1, 1}, NULL},
                                .key = {probe->keys, SINKWELL_DTYPE_F32, {tokens, 1, 1}, NULL},
                                .value = {probe->values, SINKWELL_DTYPE_F32, {tokens, 1, 1}, NULL},
                                .out = {probe->out, SINKWELL_DTYPE_F32, {tokens, 1, 1}, NULL}};
  OK(sinkwell_cache_step(probe->cache, &entry, 1, &probe->args.step));
  int64_t positions[MOST_TOKENS];
  OK(sinkwell_step_positions(probe->args.step, positions, tokens));
  for (int64_t i = 0; i < tokens; ++i) probe->values[i] = (float)positions[i];
}

/* Attends and commits the open step, and gives the first channel of its last output. */
static inline float finish(Probe* probe) {
  OK(sinkwell_attention(&probe->args));
  OK(sinkwell_step_commit(probe->args.step));
  return probe->out[(probe->args.out.shape[0] - 1) * probe->args.out.shape[2]];
}

static inline float feed(Probe* probe, int64_t tokens) {
  begin(probe, tokens, NULL);
  return finish(probe);
}

static inline int64_t length_of(const sinkwell_sequence* sequence) {
  int64_t length = -1;
  OK(sinkwell_sequence_length(sequence, &length));
  return length;
}

static inline int64_t bytes_in_use(const Probe* probe) {
  int64_t bytes = -1;
  OK(sinkwell_cache_bytes_in_use(probe->cache, &bytes));
  return bytes;
}
