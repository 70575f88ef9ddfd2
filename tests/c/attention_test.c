/* Each field of a layer and of an attention call reaches the arithmetic. */
#include <math.h>

#include "probe.h"

/* A query that scores the first token 0 and the second x gives this, as their values are 0 and 1.
 */
static double second_weight(double x) { return 1 / (1 + exp(-x)); }

static Probe* begin_two_tokens(sinkwell_layer layer) {
  Probe* probe = new_probe(layer, NULL);
  begin(probe, 2, NULL);
  probe->queries[1] = 1;
  probe->keys[1] = 2;
  return probe;
}

static float finish_and_free(Probe* probe) {
  const float last = finish(probe);
  free_probe(probe);
  return last;
}

static void options_change_the_scores(void) {
  NEAR(finish_and_free(begin_two_tokens(plain_layer())), second_weight(2));

  Probe* probe = begin_two_tokens(plain_layer());
  probe->args.scale = &(const double){0};
  NEAR(finish_and_free(probe), 0.5);

  probe = begin_two_tokens(plain_layer());
  probe->args.softcap = 0.5;
  NEAR(finish_and_free(probe), second_weight(0.5 * tanh(4)));

  probe = begin_two_tokens(plain_layer());
  probe->args.alibi_slopes = &(const float){0.25F};
  probe->args.alibi_slopes_count = 1;
  NEAR(finish_and_free(probe), second_weight(2.25));

  probe = begin_two_tokens(plain_layer());
  float lse[2];
  probe->args.lse = lse;
  probe->args.lse_count = 2;
  probe->args.sinks = &(const float){1};
  probe->args.sinks_count = 1;
  NEAR(finish_and_free(probe), exp(2) / (1 + exp(1) + exp(2)));
  NEAR(lse[1], log(1 + exp(1) + exp(2)));
}

static void tensors_have_any_strides_and_dtype(void) {
  Probe* probe = new_probe(plain_layer(), NULL);
  begin(probe, 2, NULL);
  const uint16_t four_and_two[] = {0x4080, 0x4000};
  uint16_t out[3] = {0};
  probe->args.value = (sinkwell_const_tensor){
      &four_and_two[1], SINKWELL_DTYPE_BF16, {2, 1, 1}, (const int64_t[]){-1, 1, 1}};
  probe->args.out =
      (sinkwell_tensor){out, SINKWELL_DTYPE_F16, {2, 1, 1}, (const int64_t[]){2, 1, 1}};
  finish_and_free(probe);
  CHECK(out[0] == 0x4000 && out[1] == 0 && out[2] == 0x4200); /* 2 and 3 */
}

static float stored(int64_t storage, int64_t value_storage, float value) {
  sinkwell_layer layer = plain_layer();
  layer.storage = storage;
  layer.value_storage = value_storage;
  Probe* probe = new_probe(layer, NULL);
  begin(probe, 1, NULL);
  probe->values[0] = value;
  return finish_and_free(probe);
}

static void values_are_rounded_to_their_storage(void) {
  const float value = 1 + 0x1p-9F + 0x1p-20F;
  CHECK(stored(SINKWELL_STORAGE_F32, 0, value) == value);
  CHECK(stored(SINKWELL_STORAGE_F32, SINKWELL_STORAGE_F16, value) == 1 + 0x1p-9F);
  CHECK(stored(0, 0, value) == 1);
}

/* Every query and key is 1 in one channel, so a score is the cosine of that pair's turn. The first
 * token's value is 0, and the last one's 1. */
static float last_of_rotated(sinkwell_layer layer, sinkwell_rope rope, int tokens, int channel) {
  rope.size = sizeof rope;
  layer.head_dim = 4;
  layer.value_dim = 1;
  layer.rope = &rope;
  Probe* probe = new_probe(layer, NULL);
  begin(probe, tokens, NULL);
  probe->args.query.shape[2] = probe->args.key.shape[2] = 4;
  probe->args.scale = &(const double){1};
  for (int i = 0; i < tokens; ++i)
    probe->queries[4 * i + channel] = probe->keys[4 * i + channel] = 1;
  probe->values[tokens - 1] = 1;
  return finish_and_free(probe);
}

static void rope_turns_queries_and_keys(void) {
  sinkwell_layer layer = plain_layer();
  /* Channel 1 is in the second pair, unless pairs are interleaved or there is only one. */
  NEAR(last_of_rotated(layer, (sinkwell_rope){.theta = 4}, 2, 1), second_weight(1 - cos(0.5)));
  NEAR(last_of_rotated(layer, (sinkwell_rope){.interleaved = 1}, 2, 1), second_weight(1 - cos(1)));
  NEAR(last_of_rotated(layer, (sinkwell_rope){.dims = 2, .magnitude = 2}, 2, 1),
       second_weight(4 - 4 * cos(1)));
  const sinkwell_rope listed = {.frequencies = (const double[]){0.5, 2}, .frequencies_count = 2};
  NEAR(last_of_rotated(layer, listed, 2, 1), second_weight(1 - cos(2)));

  layer.window = 1;
  layer.sink_tokens = 1;
  NEAR(last_of_rotated(layer, listed, 6, 0), second_weight(1 - cos(2.5)));
  layer.streaming = 1;
  NEAR(last_of_rotated(layer, listed, 6, 0), second_weight(1 - cos(0.5)));
}

static void a_layer_may_be_chunked_share_or_be_absent(void) {
  sinkwell_layer owner = plain_layer();
  owner.chunk = 4;
  owner.values_in_keys = 1;
  sinkwell_layer reader = owner;
  reader.shares = &(const int64_t){0};
  Probe* probe = calloc(1, sizeof *probe);
  OK(sinkwell_cache_new((const sinkwell_layer*[]){&owner, NULL, &reader}, 3, NULL, &probe->cache));
  OK(sinkwell_cache_new_sequence(probe->cache, &probe->sequence));
  begin(probe, 6, NULL);
  probe->args.key = probe->args.value;
  probe->args.value = (sinkwell_const_tensor){0};
  OK(sinkwell_attention(&probe->args));
  NEAR(probe->out[5], 4.5);

  probe->out[5] = 0;
  probe->args.key = (sinkwell_const_tensor){0};
  probe->args.layer = 1;
  REFUSES("not an attention layer", sinkwell_attention(&probe->args));
  probe->args.layer = 2;
  NEAR(finish_and_free(probe), 4.5);
}

static int32_t read_flag(void* flag) { return *(int32_t*)flag; }

static void a_cancelled_layer_can_be_attended_again(void) {
  Probe* probe = new_probe(plain_layer(), NULL);
  begin(probe, 5, NULL);
  int32_t cancel = 1;
  probe->args.poll = read_flag;
  probe->args.poll_context = &cancel;
  FAILS(CANCELLED, "poll", sinkwell_attention(&probe->args));
  FAILS(STATE_ERROR, "not been attended", sinkwell_step_commit(probe->args.step));
  cancel = 0;
  NEAR(finish_and_free(probe), 2);
}

static void run_in_turn(void* team, int32_t workers, void (*work)(void*, int32_t), void* job) {
  *(int32_t*)team = workers;
  while (workers > 0) work(job, --workers);
}

static void work_goes_to_the_hosts_pool(void) {
  enum { HEADS = 16 };
  static float out[MOST_TOKENS][HEADS];
  Probe* probe = new_probe(plain_layer(), NULL);
  begin(probe, MOST_TOKENS, NULL);
  probe->args.query.shape[1] = probe->args.out.shape[1] = HEADS;
  probe->args.query.strides = (const int64_t[]){0, 0, 0};
  probe->args.out.data = out;
  int32_t team = 0;
  probe->args.threads = 3;
  probe->args.pool = run_in_turn;
  probe->args.pool_context = &team;
  finish_and_free(probe);
  CHECK(team == 3);
  for (int i = 0; i < MOST_TOKENS; ++i) NEAR(out[i][i % HEADS], i / 2.0);
}

static void info_follows_the_thread_count(void) {
  sinkwell_info before = {.size = sizeof before}, now = before;
  OK(sinkwell_get_info(&before));
  OK(sinkwell_set_threads(before.threads + 1));
  OK(sinkwell_get_info(&now));
  CHECK(now.threads == before.threads + 1);
  OK(sinkwell_set_threads(0));
  OK(sinkwell_get_info(&now));
  CHECK(now.threads == before.threads);
  CHECK(strcmp(before.version, EXPECTED_VERSION) == 0);
  CHECK(strcmp(before.threading, EXPECTED_THREADING) == 0);
  CHECK(strcmp(before.isas[0], "portable") == 0);
  int listed = 0;
  for (int64_t i = 0; i < before.isas_count; ++i) listed += strcmp(before.isas[i], before.isa) == 0;
  CHECK(listed == 1);
}

static void a_span_sees_ahead_unless_the_layer_says_no(void) {
  for (int64_t no_spans = 0; no_spans < 2; ++no_spans) {
    Probe* probe = new_probe(plain_layer(), NULL);
    begin(probe, 5, NULL);
    sinkwell_step_free(probe->args.step);
    const sinkwell_step_entry entry = {probe->sequence, 5, NULL};
    sinkwell_span span = {1, 1, 4};
    sinkwell_step** step = &probe->args.step;
    REFUSES("a span's entry is 1",
            sinkwell_cache_step_with_spans(probe->cache, &entry, 1, &span, 1, step));
    span.entry = 0;
    OK(sinkwell_cache_step_with_spans(probe->cache, &entry, 1, &span, 1, step));
    probe->args.no_spans = no_spans;
    NEAR(finish(probe), 2);
    NEAR(probe->out[1], no_spans ? 0.5 : 1.5);
    free_probe(probe);
  }
}

static void what_is_stored_can_be_read(void) {
  sinkwell_layer layer = plain_layer();
  layer.window = 3;
  layer.sink_tokens = 1;
  Probe* probe = new_probe(layer, NULL);
  begin(probe, 9, NULL);
  probe->keys[8] = -4;
  const sinkwell_step_store_args args = {
      .size = sizeof args, .key = probe->args.key, .value = probe->args.value};
  OK(sinkwell_step_store(probe->args.step, &args));
  OK(sinkwell_step_commit(probe->args.step));
  int64_t tokens = 0;
  OK(sinkwell_sequence_read(probe->sequence, 0, NULL, NULL, NULL, 0, &tokens));
  CHECK(tokens == 3);
  int64_t positions[3];
  float keys[3];
  float values[3];
  REFUSES("has 3 tokens",
          sinkwell_sequence_read(probe->sequence, 0, positions, keys, values, 2, &tokens));
  REFUSES("keys is null",
          sinkwell_sequence_read(probe->sequence, 0, positions, NULL, values, 3, &tokens));
  OK(sinkwell_sequence_read(probe->sequence, 0, positions, keys, values, 3, &tokens));
  CHECK(positions[0] == 0 && positions[1] == 7 && positions[2] == 8);
  CHECK(keys[2] == -4 && values[1] == 7);
  free_probe(probe);
}

static void keys_can_be_selected_or_recalled(void) {
  Probe* probe = new_probe(plain_layer(), NULL);
  begin(probe, 3, NULL);
  probe->args.select = (const int64_t[]){0, -1, 0, -1, 1, -1};
  probe->args.select_heads = 1;
  probe->args.select_count = 2;
  probe->args.select_block = 2;
  NEAR(finish_and_free(probe), 2);

  sinkwell_layer layer = plain_layer();
  layer.window = 1;
  layer.recall = 16;
  probe = new_probe(
      layer, &(sinkwell_cache_options){.size = sizeof(sinkwell_cache_options), .page_folder = "."});
  NEAR(feed(probe, 49), 40); /* the later of blocks that match alike, and the token itself */
  free_probe(probe);
}

int main(void) {
  keys_can_be_selected_or_recalled();
  a_span_sees_ahead_unless_the_layer_says_no();
  what_is_stored_can_be_read();
  options_change_the_scores();
  tensors_have_any_strides_and_dtype();
  values_are_rounded_to_their_storage();
  rope_turns_queries_and_keys();
  a_layer_may_be_chunked_share_or_be_absent();
  a_cancelled_layer_can_be_attended_again();
  work_goes_to_the_hosts_pool();
  info_follows_the_thread_count();
  return 0;
}
