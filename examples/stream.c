/* Streams 100,000 tokens through a window with sink tokens, in fixed memory.
 *
 * Keys are zero and each value is its token's position, so the output is the mean position seen. */
#include <inttypes.h>
#include <sinkwell/c.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHUNK = 500, TOKENS = 100000 };

static void check(sinkwell_status status) {
  if (status == SINKWELL_OK) return;
  fprintf(stderr, "%s\n", sinkwell_error_message());
  exit(1);
}

int main(void) {
  const sinkwell_layer layer = {.size = sizeof layer,
                                .kv_heads = 1,
                                .head_dim = 1,
                                .window = 60,
                                .sink_tokens = 4,
                                .storage = SINKWELL_STORAGE_F32};
  const sinkwell_layer* const layers[] = {&layer};
  const sinkwell_cache_options options = {.size = sizeof options, .max_forward = CHUNK};
  sinkwell_cache* cache;
  sinkwell_sequence* sequence;
  check(sinkwell_cache_new(layers, 1, &options, &cache));
  check(sinkwell_cache_new_sequence(cache, &sequence));

  static float zeros[CHUNK], values[CHUNK], out[CHUNK];
  for (int first = 0; first < TOKENS; first += CHUNK) {
    for (int i = 0; i < CHUNK; ++i) values[i] = (float)(first + i);
    const sinkwell_step_entry entry = {.sequence = sequence, .tokens = CHUNK};
    sinkwell_step* step;
    check(sinkwell_cache_step(cache, &entry, 1, &step));
    const sinkwell_attention_args args = {
        .size = sizeof args,
        .step = step,
        .layer = 0,
        .query = {zeros, SINKWELL_DTYPE_F32, {CHUNK, 1, 1}, NULL},
        .key = {zeros, SINKWELL_DTYPE_F32, {CHUNK, 1, 1}, NULL},
        .value = {values, SINKWELL_DTYPE_F32, {CHUNK, 1, 1}, NULL},
        .out = {out, SINKWELL_DTYPE_F32, {CHUNK, 1, 1}, NULL}};
    check(sinkwell_attention(&args));
    check(sinkwell_step_commit(step));
    sinkwell_step_free(step);
  }

  int64_t length, bytes;
  check(sinkwell_sequence_length(sequence, &length));
  check(sinkwell_cache_bytes_in_use(cache, &bytes));
  printf("%" PRId64 " tokens in %" PRId64 " bytes; the last saw a mean position of %g\n", length,
         bytes, out[CHUNK - 1]);
  sinkwell_sequence_free(sequence);
  sinkwell_cache_free(cache);
  return 0;
}
