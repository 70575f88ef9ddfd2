/* Sequences, steps, sizes and files, through the C header. */
#include <errno.h>

#include "probe.h"

static Probe* new_ring(int64_t rewind) {
  sinkwell_layer layer = plain_layer();
  layer.window = 3;
  layer.sink_tokens = 1;
  return new_probe(
      layer, &(sinkwell_cache_options){
                 .size = sizeof(sinkwell_cache_options), .max_forward = 100, .rewind = rewind});
}

static void a_fork_goes_back_and_leaves_its_parent_alone(void) {
  Probe* probe = new_ring(2);
  NEAR(feed(probe, 100), (0 + 97 + 98 + 99) / 4.0);
  sinkwell_sequence* parent = probe->sequence;
  OK(sinkwell_sequence_fork(parent, &probe->sequence));
  int64_t rewindable = 0;
  OK(sinkwell_sequence_rewindable(probe->sequence, &rewindable));
  CHECK(rewindable == 2);
  REFUSES("only 2", sinkwell_sequence_rewind(probe->sequence, 3));
  OK(sinkwell_sequence_rewind(probe->sequence, 2));
  NEAR(feed(probe, 1), (0 + 96 + 97 + 98) / 4.0);
  CHECK(length_of(parent) == 100 && length_of(probe->sequence) == 99);
  sinkwell_sequence_free(parent);
  free_probe(probe);
}

static void only_accepted_drafts_stay(void) {
  Probe* probe = new_ring(0);
  begin(probe, 10, NULL);
  OK(sinkwell_step_accept(probe->args.step, probe->sequence, 6));
  finish(probe);

  begin(probe, 4, (const int64_t[]){-1, 0, 0, 1});
  CHECK(memcmp(probe->values, (const float[]){6, 7, 7, 8}, 4 * sizeof(float)) == 0);
  probe->values[2] = 1007;
  OK(sinkwell_attention(&probe->args));
  NEAR(probe->out[3], (0 + 6 + 7 + 8) / 4.0);
  FAILS(STATE_ERROR, "tree", sinkwell_step_commit(probe->args.step));
  OK(sinkwell_step_accept_path(probe->args.step, probe->sequence, (const int64_t[]){0, 2}, 2));
  OK(sinkwell_step_commit(probe->args.step));
  NEAR(feed(probe, 1), (0 + 6 + 1007 + 8) / 4.0);
  free_probe(probe);
}

static void a_step_that_is_aborted_or_freed_leaves_nothing(void) {
  Probe* probe = new_ring(0);
  begin(probe, 50, NULL);
  OK(sinkwell_attention(&probe->args));
  OK(sinkwell_step_abort(probe->args.step));
  FAILS(STATE_ERROR, "ended", sinkwell_step_commit(probe->args.step));
  CHECK(length_of(probe->sequence) == 0 && bytes_in_use(probe) == 0);

  begin(probe, 50, NULL);
  sinkwell_sequence_free(probe->sequence);
  probe->sequence = NULL;
  CHECK(bytes_in_use(probe) > 0);
  sinkwell_step_free(probe->args.step);
  probe->args.step = NULL;
  CHECK(bytes_in_use(probe) == 0);
  free_probe(probe);
}

static void sequences_of_a_step_come_one_after_another(void) {
  Probe* probe = new_ring(0);
  feed(probe, 5);
  sinkwell_step_entry entries[] = {{probe->sequence, 1, NULL}, {NULL, 2, NULL}};
  OK(sinkwell_cache_new_sequence(probe->cache, &entries[1].sequence));
  sinkwell_step* step = NULL;
  OK(sinkwell_cache_step(probe->cache, entries, 2, &step));
  int64_t positions[3];
  REFUSES("has 3 tokens", sinkwell_step_positions(step, positions, 2));
  OK(sinkwell_step_positions(step, positions, 3));
  CHECK(positions[0] == 5 && positions[1] == 0 && positions[2] == 1);
  sinkwell_step_free(step);
  entries[1].tokens = 101;
  REFUSES("max_forward is 100", sinkwell_cache_step(probe->cache, entries, 2, &step));
  sinkwell_sequence_free(entries[1].sequence);
  free_probe(probe);
}

static void a_full_cache_gives_its_shortfall(void) {
  enum { PAGE = 64 * (16 + 16) * 4 };
  sinkwell_layer layer = plain_layer();
  layer.head_dim = 16;
  const sinkwell_cache_options options = {.size = sizeof options,
                                          .max_bytes = &(const int64_t){2 * PAGE + 5}};
  Probe* probe = new_probe(layer, &options);
  sinkwell_step_entry entry = {probe->sequence, 129, NULL};
  int64_t result = 0;
  OK(sinkwell_cache_bytes_needed(probe->cache, &entry, 1, &result));
  CHECK(result == 3 * PAGE);
  sinkwell_step* step = NULL;
  FAILS(CAPACITY_ERROR, "max_bytes", sinkwell_cache_step(probe->cache, &entry, 1, &step));
  CHECK(step == NULL && sinkwell_error_shortfall() == PAGE - 5);
  entry.tokens = 128;
  OK(sinkwell_cache_longest_forward(probe->cache, &entry, 1, &result));
  CHECK(result == 128);
  begin(probe, 64, NULL);
  OK(sinkwell_cache_bytes_available(probe->cache, &result));
  CHECK(result == PAGE + 5 && bytes_in_use(probe) == PAGE);
  free_probe(probe);

  probe = new_probe(layer, NULL);
  OK(sinkwell_cache_bytes_available(probe->cache, &result));
  CHECK(result == -1);
  free_probe(probe);
}

static void a_saved_sequence_goes_on_with_its_metadata(void) {
  const char* const path = "c_test.safetensors";
  Probe* probe = new_ring(0);
  feed(probe, 100);
  sinkwell_metadata* metadata = NULL;
  OK(sinkwell_metadata_new(&metadata));
  OK(sinkwell_metadata_set(metadata, "model", "mine"));
  OK(sinkwell_sequence_save(probe->sequence, path, metadata));
  sinkwell_sequence_free(probe->sequence);

  OK(sinkwell_metadata_set(metadata, "model", "another"));
  OK(sinkwell_metadata_set(metadata, "later", ""));
  OK(sinkwell_cache_load(probe->cache, path, metadata, &probe->sequence));
  NEAR(feed(probe, 1), (0 + 98 + 99 + 100) / 4.0);
  const char* value = NULL;
  OK(sinkwell_metadata_get(metadata, "model", &value));
  CHECK(strcmp(value, "mine") == 0);
  OK(sinkwell_metadata_get(metadata, "later", &value));
  CHECK(value == NULL);
  sinkwell_metadata_free(metadata);

  OK(sinkwell_sequence_save(probe->sequence, path, NULL));
  fclose(fopen(path, "w"));
  FAILS(FORMAT_ERROR, path, sinkwell_cache_load(probe->cache, path, NULL, &probe->sequence));
  remove(path);
  FAILS(SYSTEM_ERROR, path, sinkwell_cache_load(probe->cache, path, NULL, &probe->sequence));
  CHECK(sinkwell_error_errno() == ENOENT && length_of(probe->sequence) == 101);
  free_probe(probe);
}

/* Room for four pages, and for aligning each. */
typedef struct {
  char memory[4][8192 + 64];
  int64_t lent[4];
} Arena;

static void* lend(void* context, int64_t bytes, int64_t alignment) {
  Arena* arena = context;
  CHECK(bytes <= 8192 && alignment == 64);
  for (int i = 0; i < 4; ++i) {
    if (arena->lent[i] != 0) continue;
    arena->lent[i] = bytes;
    return arena->memory[i] + 63 - ((uintptr_t)arena->memory[i] + 63) % 64;
  }
  return NULL;
}

static void take_back(void* context, void* memory, int64_t bytes) {
  Arena* arena = context;
  arena->lent[((char*)memory - (char*)arena->memory) / sizeof arena->memory[0]] -= bytes;
}

static int64_t lent_by(const Arena* arena) {
  return arena->lent[0] + arena->lent[1] + arena->lent[2] + arena->lent[3];
}

static void a_host_lends_the_pages_and_trim_returns_the_free_ones(void) {
  static Arena arena;
  Probe* probe =
      new_probe(plain_layer(), &(sinkwell_cache_options){.size = sizeof(sinkwell_cache_options),
                                                         .allocate = lend,
                                                         .deallocate = take_back,
                                                         .allocator_context = &arena});
  NEAR(feed(probe, 256), 127.5);
  const int64_t full = lent_by(&arena);
  CHECK(full == bytes_in_use(probe));
  const sinkwell_step_entry more = {probe->sequence, 1, NULL};
  FAILS(CAPACITY_ERROR, "memory ran out",
        sinkwell_cache_step(probe->cache, &more, 1, &probe->args.step));
  OK(sinkwell_sequence_rewind(probe->sequence, 200));
  CHECK(lent_by(&arena) == full);
  OK(sinkwell_cache_trim(probe->cache));
  CHECK(lent_by(&arena) == full / 4);
  NEAR(feed(probe, 1), 28);
  free_probe(probe);
  CHECK(lent_by(&arena) == 0);
  REFUSES("cache is null", sinkwell_cache_trim(NULL));
}

int main(void) {
  a_fork_goes_back_and_leaves_its_parent_alone();
  only_accepted_drafts_stay();
  a_step_that_is_aborted_or_freed_leaves_nothing();
  sequences_of_a_step_come_one_after_another();
  a_full_cache_gives_its_shortfall();
  a_saved_sequence_goes_on_with_its_metadata();
  a_host_lends_the_pages_and_trim_returns_the_free_ones();
  return 0;
}
