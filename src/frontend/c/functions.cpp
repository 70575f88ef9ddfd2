// The functions of the C header.
#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <vector>

#include "cache/handles.h"
#include "cache/reading.h"
#include "frontend/c/arguments.h"
#include "frontend/c/status.h"
#include "frontend/c/structs.h"
#include "sinkwell/c.h"
#include "sinkwell/runtime.h"

using namespace sinkwell;
using namespace sinkwell::c;

namespace {

/// Checks that there is a place for the result before it is made.
template <class Result, class Make>
sinkwell_status give(const char* name, Result* result, const Make& make) noexcept {
  return status_of([&] {
    required(name, result);
    *result = make();
  });
}

/// The strings of an `Info` that never change.
struct LastingInfo {
  LastingInfo() {
    for (const std::string& isa : first.isas) isas.push_back(isa.c_str());
  }

  Info first = info();
  std::vector<const char*> isas;
};

}  // namespace

const char* sinkwell_error_message() { return last_failure.message.data(); }
int64_t sinkwell_error_shortfall() { return last_failure.shortfall; }
int32_t sinkwell_error_errno() { return last_failure.error_number; }

void sinkwell_cache_free(sinkwell_cache* cache) { delete cache; }
void sinkwell_sequence_free(sinkwell_sequence* sequence) { delete sequence; }
void sinkwell_step_free(sinkwell_step* step) { delete step; }
void sinkwell_recording_free(sinkwell_recording* recording) { delete recording; }
void sinkwell_metadata_free(sinkwell_metadata* metadata) { delete metadata; }

sinkwell_status sinkwell_cache_new(const sinkwell_layer* const* layers, int64_t layer_count,
                                   const sinkwell_cache_options* options, sinkwell_cache** cache) {
  return give("cache", cache, [&] {
    const auto given = options == nullptr ? sinkwell_cache_options{} : whole("options", options);
    const PageAllocator allocator = to_allocator(given);
    const CacheOptions chosen = to_options(given, allocator);
    return new sinkwell_cache{Cache(to_layers(layers, layer_count), chosen)};
  });
}

sinkwell_status sinkwell_cache_new_sequence(sinkwell_cache* cache, sinkwell_sequence** sequence) {
  return give("sequence", sequence,
              [&] { return new sinkwell_sequence{required("cache", cache)->new_sequence()}; });
}

sinkwell_status sinkwell_cache_load(sinkwell_cache* cache, const char* path,
                                    sinkwell_metadata* metadata, sinkwell_sequence** sequence) {
  return give("sequence", sequence, [&] {
    return new sinkwell_sequence{required("cache", cache)->load(required("path", path), metadata)};
  });
}

sinkwell_status sinkwell_cache_step(sinkwell_cache* cache, const sinkwell_step_entry* entries,
                                    int64_t entry_count, sinkwell_step** step) {
  return sinkwell_cache_step_with_spans(cache, entries, entry_count, nullptr, 0, step);
}

sinkwell_status sinkwell_cache_step_with_spans(sinkwell_cache* cache,
                                               const sinkwell_step_entry* entries,
                                               int64_t entry_count, const sinkwell_span* spans,
                                               int64_t span_count, sinkwell_step** step) {
  return give("step", step, [&] {
    return new sinkwell_step{
        required("cache", cache)
            ->step(with_spans(to_entries(entries, entry_count), spans, span_count))};
  });
}

sinkwell_status sinkwell_cache_bytes_needed(const sinkwell_cache* cache,
                                            const sinkwell_step_entry* entries, int64_t entry_count,
                                            int64_t* bytes) {
  return give("bytes", bytes, [&] {
    return required("cache", cache)->bytes_needed(to_entries(entries, entry_count));
  });
}

sinkwell_status sinkwell_cache_longest_forward(const sinkwell_cache* cache,
                                               const sinkwell_step_entry* entries,
                                               int64_t entry_count, int64_t* tokens) {
  return give("tokens", tokens, [&] {
    return required("cache", cache)->longest_forward(to_entries(entries, entry_count));
  });
}

sinkwell_status sinkwell_cache_bytes_in_use(const sinkwell_cache* cache, int64_t* bytes) {
  return give("bytes", bytes, [&] { return required("cache", cache)->bytes_in_use(); });
}

sinkwell_status sinkwell_cache_bytes_available(const sinkwell_cache* cache, int64_t* bytes) {
  return give("bytes", bytes,
              [&] { return required("cache", cache)->bytes_available().value_or(-1); });
}

sinkwell_status sinkwell_cache_trim(sinkwell_cache* cache) {
  return status_of([&] { required("cache", cache)->trim(); });
}

sinkwell_status sinkwell_sequence_length(const sinkwell_sequence* sequence, int64_t* tokens) {
  return give("tokens", tokens, [&] { return required("sequence", sequence)->length(); });
}

sinkwell_status sinkwell_sequence_rewindable(const sinkwell_sequence* sequence, int64_t* tokens) {
  return give("tokens", tokens, [&] { return required("sequence", sequence)->rewindable(); });
}

sinkwell_status sinkwell_sequence_rewind(sinkwell_sequence* sequence, int64_t tokens) {
  return status_of([&] { required("sequence", sequence)->rewind(tokens); });
}

sinkwell_status sinkwell_sequence_fork(const sinkwell_sequence* sequence,
                                       sinkwell_sequence** copy) {
  return give("copy", copy,
              [&] { return new sinkwell_sequence{required("sequence", sequence)->fork()}; });
}

sinkwell_status sinkwell_sequence_read(const sinkwell_sequence* sequence, int64_t layer,
                                       int64_t* positions, float* keys, float* values, int64_t room,
                                       int64_t* tokens) {
  return give("tokens", tokens, [&] {
    const detail::Reading reading(*detail::state_of(*required("sequence", sequence)), layer);
    if (room == 0 && positions == nullptr && keys == nullptr && values == nullptr) {
      return reading.tokens();
    }
    if (room < reading.tokens()) {
      const std::string rule = "the layer has " + std::to_string(reading.tokens()) + " tokens.";
      refuse("read: room", room, rule.c_str());
    }
    reading.copy(required("positions", positions), required("keys", keys),
                 required("values", values));
    return reading.tokens();
  });
}

sinkwell_status sinkwell_sequence_save(const sinkwell_sequence* sequence, const char* path,
                                       const sinkwell_metadata* metadata) {
  return status_of([&] {
    const sinkwell_metadata none;
    required("sequence", sequence)
        ->save(required("path", path), metadata == nullptr ? none : *metadata);
  });
}

sinkwell_status sinkwell_metadata_new(sinkwell_metadata** metadata) {
  return give("metadata", metadata, [] { return new sinkwell_metadata; });
}

sinkwell_status sinkwell_metadata_set(sinkwell_metadata* metadata, const char* key,
                                      const char* value) {
  return status_of([&] {
    required("metadata", metadata)
        ->insert_or_assign(required("key", key), required("value", value));
  });
}

sinkwell_status sinkwell_metadata_get(const sinkwell_metadata* metadata, const char* key,
                                      const char** value) {
  return give("value", value, [&]() -> const char* {
    const auto found = required("metadata", metadata)->find(required("key", key));
    if (found == metadata->end()) return nullptr;
    if (found->second.find('\0') != std::string::npos) {
      throw FormatError("The value of '" + found->first +
                        "' has a null character. Read it from C++ or Python.");
    }
    return found->second.c_str();
  });
}

sinkwell_status sinkwell_step_positions(const sinkwell_step* step, int64_t* positions,
                                        int64_t count) {
  return status_of([&] {
    const std::vector<int64_t> all = required("step", step)->positions();
    if (count != std::ssize(all)) {
      const std::string rule = "the step has " + std::to_string(all.size()) + " tokens.";
      refuse("positions: the count", count, rule.c_str());
    }
    std::ranges::copy(all, to_span("positions", positions, count).begin());
  });
}

sinkwell_status sinkwell_step_accept(sinkwell_step* step, const sinkwell_sequence* sequence,
                                     int64_t tokens) {
  return status_of(
      [&] { required("step", step)->accept(*required("sequence", sequence), tokens); });
}

sinkwell_status sinkwell_step_accept_path(sinkwell_step* step, const sinkwell_sequence* sequence,
                                          const int64_t* path, int64_t count) {
  return status_of([&] {
    required("step", step)->accept(*required("sequence", sequence), to_span("path", path, count));
  });
}

sinkwell_status sinkwell_step_commit(sinkwell_step* step) {
  return status_of([&] { required("step", step)->commit(); });
}

sinkwell_status sinkwell_step_abort(sinkwell_step* step) {
  return status_of([&] { required("step", step)->abort(); });
}

sinkwell_status sinkwell_step_record(sinkwell_step* step, sinkwell_recording** recording) {
  return give("recording", recording,
              [&] { return new sinkwell_recording{required("step", step)->record()}; });
}

sinkwell_status sinkwell_step_replay(sinkwell_step* step, const sinkwell_recording* recording,
                                     int32_t (*launch)(void* context), void* context,
                                     void* stream) {
  return status_of([&] {
    const auto run = [&, given = required("launch", launch)] {
      if (given(context) != 0) throw Cancelled();
    };
    required("step", step)->replay(*required("recording", recording), run, stream);
  });
}

sinkwell_status sinkwell_attention(const sinkwell_attention_args* args) {
  return status_of([&] {
    const sinkwell_attention_args given = whole("args", args);
    attention(to_attention_args(given));
  });
}

sinkwell_status sinkwell_step_store(sinkwell_step* step, const sinkwell_step_store_args* args) {
  return status_of([&] {
    const sinkwell_step_store_args given = whole("args", args);
    required("step", step)->store(to_store_args(given));
  });
}

sinkwell_status sinkwell_get_info(sinkwell_info* info) {
  return status_of([&] {
    // Never destroyed, so that its strings can be read while the process exits.
    static const auto* const kLasting = new LastingInfo;
    const Info now = sinkwell::info();
    fill("info", info,
         {.size = 0,
          .version = kLasting->first.version.c_str(),
          .isa = kLasting->first.isa.c_str(),
          .isas = kLasting->isas.data(),
          .isas_count = std::ssize(kLasting->isas),
          .threads = now.threads,
          .threading = now.threading == "openmp" ? "openmp" : "threads",
          .cuda_kernel = kLasting->first.cuda_kernel.c_str(),
          .xpu_kernel = kLasting->first.xpu_kernel.c_str()});
  });
}

sinkwell_status sinkwell_set_threads(int64_t threads) {
  return status_of([&] { set_threads(unless_zero(threads)); });
}
