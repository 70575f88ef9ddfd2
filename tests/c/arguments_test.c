/* Null pointers, counts, codes, structs of other releases, and each thread's own failure. */
#include <pthread.h>
#include <stddef.h>

#include "probe.h"

#define IS_NULL(name, call) REFUSES(name " is null", call)

static void a_null_pointer_is_an_error(void) {
  Probe* probe = new_probe(plain_layer(), NULL);
  begin(probe, 1, NULL);
  sinkwell_cache* cache = probe->cache;
  sinkwell_sequence* sequence = probe->sequence;
  sinkwell_step* step = probe->args.step;
  sinkwell_metadata* metadata = NULL;
  OK(sinkwell_metadata_new(&metadata));
  int64_t number = 7;
  const char* text = NULL;

  IS_NULL("layers", sinkwell_cache_new(NULL, 1, NULL, &cache));
  IS_NULL("cache", sinkwell_cache_new(NULL, 0, NULL, NULL));
  IS_NULL("cache", sinkwell_cache_new_sequence(NULL, &sequence));
  IS_NULL("sequence", sinkwell_cache_new_sequence(cache, NULL));
  IS_NULL("cache", sinkwell_cache_load(NULL, "file", NULL, &sequence));
  IS_NULL("path", sinkwell_cache_load(cache, NULL, NULL, &sequence));
  IS_NULL("sequence", sinkwell_cache_load(cache, "file", NULL, NULL));
  IS_NULL("cache", sinkwell_cache_step(NULL, NULL, 0, &step));
  IS_NULL("entries", sinkwell_cache_step(cache, NULL, 1, &step));
  IS_NULL("sequence", sinkwell_cache_step(cache, &(sinkwell_step_entry){0}, 1, &step));
  IS_NULL("step", sinkwell_cache_step(cache, NULL, 0, NULL));
  IS_NULL("cache", sinkwell_cache_bytes_needed(NULL, NULL, 0, &number));
  IS_NULL("bytes", sinkwell_cache_bytes_needed(cache, NULL, 0, NULL));
  IS_NULL("cache", sinkwell_cache_longest_forward(NULL, NULL, 0, &number));
  IS_NULL("tokens", sinkwell_cache_longest_forward(cache, NULL, 0, NULL));
  IS_NULL("cache", sinkwell_cache_bytes_in_use(NULL, &number));
  IS_NULL("bytes", sinkwell_cache_bytes_in_use(cache, NULL));
  IS_NULL("cache", sinkwell_cache_bytes_available(NULL, &number));
  IS_NULL("bytes", sinkwell_cache_bytes_available(cache, NULL));
  IS_NULL("sequence", sinkwell_sequence_length(NULL, &number));
  IS_NULL("tokens", sinkwell_sequence_length(sequence, NULL));
  IS_NULL("sequence", sinkwell_sequence_rewindable(NULL, &number));
  IS_NULL("tokens", sinkwell_sequence_rewindable(sequence, NULL));
  IS_NULL("sequence", sinkwell_sequence_rewind(NULL, 0));
  IS_NULL("copy", sinkwell_sequence_fork(sequence, NULL));
  IS_NULL("sequence", sinkwell_sequence_fork(NULL, &sequence));
  IS_NULL("path", sinkwell_sequence_save(sequence, NULL, NULL));
  IS_NULL("sequence", sinkwell_sequence_save(NULL, "file", NULL));
  IS_NULL("metadata", sinkwell_metadata_new(NULL));
  IS_NULL("key", sinkwell_metadata_set(metadata, NULL, ""));
  IS_NULL("value", sinkwell_metadata_set(metadata, "", NULL));
  IS_NULL("metadata", sinkwell_metadata_set(NULL, "", ""));
  IS_NULL("key", sinkwell_metadata_get(metadata, NULL, &text));
  IS_NULL("value", sinkwell_metadata_get(metadata, "", NULL));
  IS_NULL("metadata", sinkwell_metadata_get(NULL, "", &text));
  IS_NULL("step", sinkwell_step_positions(NULL, &number, 1));
  IS_NULL("positions", sinkwell_step_positions(step, NULL, 1));
  IS_NULL("step", sinkwell_step_accept(NULL, sequence, 0));
  IS_NULL("sequence", sinkwell_step_accept(step, NULL, 0));
  IS_NULL("step", sinkwell_step_accept_path(NULL, sequence, NULL, 0));
  IS_NULL("sequence", sinkwell_step_accept_path(step, NULL, NULL, 0));
  IS_NULL("path", sinkwell_step_accept_path(step, sequence, NULL, 1));
  IS_NULL("step", sinkwell_step_commit(NULL));
  IS_NULL("step", sinkwell_step_abort(NULL));
  IS_NULL("args", sinkwell_attention(NULL));
  IS_NULL("step", sinkwell_attention(&(sinkwell_attention_args){.size = sizeof probe->args}));
  IS_NULL("info", sinkwell_get_info(NULL));

  CHECK(cache == probe->cache && sequence == probe->sequence && step == probe->args.step);
  CHECK(number == 7);
  sinkwell_cache_free(NULL);
  sinkwell_sequence_free(NULL);
  sinkwell_step_free(NULL);
  sinkwell_metadata_free(NULL);
  sinkwell_metadata_free(metadata);
  free_probe(probe);
}

static void bad_fields_of_a_call_are_named(void) {
  Probe* probe = new_probe(plain_layer(), NULL);
  begin(probe, 3, NULL);
  sinkwell_attention_args args;
#define WITH(change) (args = probe->args, args.change, sinkwell_attention(&args))
  IS_NULL("lse", WITH(lse_count = 3));
  REFUSES("sinks has 0 values", WITH(sinks = probe->keys));
  REFUSES("alibi_slopes: the count is -1", WITH(alibi_slopes_count = -1));
  REFUSES("key: dtype is 0", WITH(key.dtype = 0));
  REFUSES("query: dtype is 257", WITH(query.dtype = 257));
  REFUSES("value has no data", WITH(value.data = NULL));
  REFUSES("key is missing", WITH(key = (sinkwell_const_tensor){0}));
  REFUSES("out has shape", (probe->args.out.shape[2] = 4, WITH(out.shape[1] = INT64_MAX)));
  probe->args.out.shape[2] = 1;
  REFUSES("count is -1", WITH(threads = -1));
  FAILS(DEVICE_ERROR, "CUDA stream", WITH(stream = probe));
  NEAR(finish(probe), 1);
  free_probe(probe);
}

static sinkwell_status try_cache(const sinkwell_layer* layer,
                                 const sinkwell_cache_options* options) {
  sinkwell_cache* cache = NULL;
  const sinkwell_status status = sinkwell_cache_new(&layer, 1, options, &cache);
  sinkwell_cache_free(cache);
  return status;
}

static void bad_fields_of_a_cache_are_named(void) {
  sinkwell_layer layer = plain_layer();
  sinkwell_cache_options options = {.size = sizeof options, .device = 256};
  REFUSES("device is 256", try_cache(&layer, &options));
  options = (sinkwell_cache_options){.size = sizeof options, .device_index = &(const int64_t){0}};
  REFUSES("device_index", try_cache(&layer, &options));
  options = (sinkwell_cache_options){.size = sizeof options, .allocator_context = &layer};
  REFUSES("has no allocate", try_cache(&layer, &options));
  layer.value_storage = 257;
  REFUSES("value_storage is 257", try_cache(&layer, NULL));
  layer.size = 0;
  REFUSES("layer: size is 0", try_cache(&layer, NULL));
  layer.size = sizeof(uint64_t);
  REFUSES("layer: size is 8", try_cache(&layer, NULL));
}

static void structs_of_other_releases_are_understood(void) {
  sinkwell_layer older = plain_layer();
  older.size = offsetof(sinkwell_layer, window);
  older.window = -1;
  Probe* probe = new_probe(older, NULL);
  NEAR(feed(probe, 9), 4);
  free_probe(probe);

  struct {
    sinkwell_layer layer;
    int64_t added;
  } newer = {plain_layer(), 0};
  newer.layer.size = sizeof newer;
  OK(try_cache(&newer.layer, NULL));
  newer.added = 1;
  REFUSES("later release", try_cache(&newer.layer, NULL));

  struct {
    sinkwell_info info;
    int64_t added;
  } result = {{.size = offsetof(sinkwell_info, threads), .threads = -1}, -1};
  OK(sinkwell_get_info(&result.info));
  CHECK(result.info.isas_count > 0 && result.info.threads == -1);
  result.info.size = sizeof result;
  OK(sinkwell_get_info(&result.info));
  CHECK(result.info.size == sizeof result && result.info.threads > 0 && result.added == 0);
}

static void* fail_in_another_way(void* unused) {
  CHECK(strcmp(sinkwell_error_message(), "") == 0);
  IS_NULL("step", sinkwell_step_abort(NULL));
  return unused;
}

static void each_thread_keeps_its_own_failure(void) {
  REFUSES("set_threads", sinkwell_set_threads(-1));
  pthread_t other;
  CHECK(pthread_create(&other, NULL, fail_in_another_way, NULL) == 0);
  CHECK(pthread_join(other, NULL) == 0);
  OK(sinkwell_set_threads(0));
  CHECK(strstr(sinkwell_error_message(), "set_threads"));
}

static void a_long_message_is_cut_between_characters(void) {
  Probe* probe = new_probe(plain_layer(), NULL);
  char path[3002] = "x";
  for (int i = 0; i < 1500; ++i) memcpy(path + 1 + 2 * i, "\xc3\xa9", 2);
  for (int start = 0; start < 2; ++start) {
    FAILS(SYSTEM_ERROR, "Cannot write",
          sinkwell_sequence_save(probe->sequence, path + start, NULL));
    const size_t size = strlen(sinkwell_error_message());
    CHECK(size > 2040 && size < 2048 && sinkwell_error_message()[size - 1] == '\xa9');
  }
  free_probe(probe);
}

int main(void) {
  a_null_pointer_is_an_error();
  bad_fields_of_a_call_are_named();
  bad_fields_of_a_cache_are_named();
  structs_of_other_releases_are_understood();
  each_thread_keeps_its_own_failure();
  a_long_message_is_cut_between_characters();
  return 0;
}
