/* The cache and attention for C99, and for any language that calls C. Names and meanings are those
 * of the C++ headers.
 *
 * A struct that starts with `size` may grow: set `size` to its sizeof, and every field that you do
 * not give to zero. Where zero is itself a legal value, the field is a pointer to the value. A
 * pointer may be null only where a comment says so, or beside a count of 0. No pointer to the
 * caller's memory is kept after a call returns, except a cache's allocator and its context. */
#pragma once

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming): this is C. */
#include <stdint.h>

#include "sinkwell/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

/* A call that fails leaves every sequence, and its own results, as they were. Later releases may
 * add codes. */
typedef int32_t sinkwell_status;
enum {
  SINKWELL_OK = 0,
  SINKWELL_ARGUMENT_ERROR = 1,
  SINKWELL_CAPACITY_ERROR = 2,
  SINKWELL_STATE_ERROR = 3,
  SINKWELL_FORMAT_ERROR = 4,
  SINKWELL_DEVICE_ERROR = 5,
  /* The system's own, such as a full disk. */
  SINKWELL_SYSTEM_ERROR = 6,
  /* By `poll`. Part of `out` and `lse` may have been written. */
  SINKWELL_CANCELLED = 7,
  /* Any other C++ exception, such as one from a callback. */
  SINKWELL_UNKNOWN_ERROR = 8
};

/* These describe the calling thread's last failure, until its next. The message is never null. */
SINKWELL_API const char* sinkwell_error_message(void);
/* The bytes that were missing in a capacity error. Otherwise, or if they are unknown, 0. */
SINKWELL_API int64_t sinkwell_error_shortfall(void);
/* The errno of a system error. Otherwise 0. */
SINKWELL_API int32_t sinkwell_error_errno(void);

/* ---- Layers ---- */

enum {
  SINKWELL_STORAGE_F32 = 1,
  SINKWELL_STORAGE_F16 = 2,
  SINKWELL_STORAGE_BF16 = 3,
  SINKWELL_STORAGE_FP8 = 4,
  SINKWELL_STORAGE_INT8 = 5,
  SINKWELL_STORAGE_INT4 = 6
};

typedef struct sinkwell_rope {
  uint64_t size;
  /* 10,000 unless given. */
  double theta;
  /* How many leading channels are rotated: all, or two for each frequency, unless given. */
  int64_t dims;
  /* Unless 0, pairs are channels (2i, 2i + 1) in place of (i, i + dims / 2). */
  int64_t interleaved;
  /* Radians per position for each pair, in place of `theta`. */
  const double* frequencies;
  int64_t frequencies_count;
  /* A factor on cos and sin. 1 unless given. */
  double magnitude;
} sinkwell_rope;

/* The query at position p sees the key at j when j <= p and (j < sink_tokens or p - j < window). */
typedef struct sinkwell_layer {
  uint64_t size;
  int64_t kv_heads;
  int64_t head_dim;
  /* `head_dim` unless given. */
  int64_t value_dim;
  /* Unless 0, values are the first `value_dim` channels of the keys. */
  int64_t values_in_keys;
  /* Full attention unless given. */
  int64_t window;
  int64_t sink_tokens;
  /* In place of a window: a query sees the keys with p / chunk == j / chunk. */
  int64_t chunk;
  /* A SINKWELL_STORAGE_*. bf16 unless given. */
  int64_t storage;
  /* As `storage` unless given. */
  int64_t value_storage;
  /* May be null: queries and keys are then used as given. */
  const sinkwell_rope* rope;
  /* Unless 0, RoPE and ALiBi measure distances inside the cache. */
  int64_t streaming;
  /* May be null. The index of an earlier, equal layer whose keys and values this one reads. */
  const int64_t* shares;
  /* If given, the layer keeps all its keys, and each query also sees so many from before its
   * window, in the blocks of 16 that match it best. It needs a window and the CPU. */
  int64_t recall;
} sinkwell_layer;

/* ---- Handles ---- */

typedef struct sinkwell_cache sinkwell_cache;
typedef struct sinkwell_sequence sinkwell_sequence;
typedef struct sinkwell_step sinkwell_step;
typedef struct sinkwell_recording sinkwell_recording;
/* The caller's own notes in a saved sequence: a map from UTF-8 text to UTF-8 text. */
typedef struct sinkwell_metadata sinkwell_metadata;

/* Free each handle once, in any order, while no call is using it. These ignore null. */
SINKWELL_API void sinkwell_cache_free(sinkwell_cache* cache);
/* The pages go back now or, if the sequence is in an open step, when that ends. */
SINKWELL_API void sinkwell_sequence_free(sinkwell_sequence* sequence);
/* Aborts the step if it is open. */
SINKWELL_API void sinkwell_step_free(sinkwell_step* step);
SINKWELL_API void sinkwell_recording_free(sinkwell_recording* recording);
SINKWELL_API void sinkwell_metadata_free(sinkwell_metadata* metadata);

/* ---- The cache ---- */

/* XPU is Intel's GPUs. It and CUDA are experimental: neither has run on a GPU. */
enum { SINKWELL_DEVICE_CPU = 0, SINKWELL_DEVICE_CUDA = 1, SINKWELL_DEVICE_XPU = 2 };

typedef struct sinkwell_cache_options {
  uint64_t size;
  /* The most tokens or tree nodes that one sequence may bring to a step. No limit unless given. */
  int64_t max_forward;
  /* A sequence can go back to this many tokens short of its longest committed length. */
  int64_t rewind;
  /* May be null, for no limit. The most bytes of pages. */
  const int64_t* max_bytes;
  /* A SINKWELL_DEVICE_*. */
  int64_t device;
  /* May be null, for the current CUDA device or the first XPU. */
  const int64_t* device_index;
  /* Both may be null. A host's own memory for pages, on the cache's device. `allocate` returns null
   * if there is no room, and `deallocate` takes back the whole of one result. They are called one
   * at a time until the cache and all its sequences and steps are freed, and may not call those. */
  void* (*allocate)(void* context, int64_t bytes, int64_t alignment);
  void (*deallocate)(void* context, void* memory, int64_t bytes);
  void* allocator_context;
  /* May be null. For an allocator on CUDA that keeps the order of streams: the cudaStream_t of the
   * next `allocate`, on which its memory is ready, and to which it comes back without a wait. */
  void* (*allocator_stream)(void* context);
  /* May be null. On the CPU, pages then lie in unnamed files in this folder. */
  const char* page_folder;
} sinkwell_cache_options;

/* One sequence's part in a step. */
typedef struct sinkwell_step_entry {
  sinkwell_sequence* sequence;
  int64_t tokens;
  /* Null for a chain. For a tree, each token's parent, which comes before it, or -1 for a root. */
  const int64_t* parents;
} sinkwell_step_entry;

/* The queries at the positions from `begin` up to `end` also see the later keys among them. */
typedef struct sinkwell_span {
  /* The index of the entry that brings all these positions, which is not a tree. */
  int64_t entry;
  int64_t begin;
  int64_t end;
} sinkwell_span;

/* A null layer is one that is not attention, or is another shard's. `options` may be null. */
SINKWELL_API sinkwell_status sinkwell_cache_new(const sinkwell_layer* const* layers,
                                                int64_t layer_count,
                                                const sinkwell_cache_options* options,
                                                sinkwell_cache** cache);
SINKWELL_API sinkwell_status sinkwell_cache_new_sequence(sinkwell_cache* cache,
                                                         sinkwell_sequence** sequence);
/* `metadata` may be null. Otherwise the file's replaces what it held. */
SINKWELL_API sinkwell_status sinkwell_cache_load(sinkwell_cache* cache, const char* path,
                                                 sinkwell_metadata* metadata,
                                                 sinkwell_sequence** sequence);
/* Checks the limits and reserves every page. */
SINKWELL_API sinkwell_status sinkwell_cache_step(sinkwell_cache* cache,
                                                 const sinkwell_step_entry* entries,
                                                 int64_t entry_count, sinkwell_step** step);
/* The same with spans. Those of one entry are in order, and neither overlap nor are empty. */
SINKWELL_API sinkwell_status sinkwell_cache_step_with_spans(
    sinkwell_cache* cache, const sinkwell_step_entry* entries, int64_t entry_count,
    const sinkwell_span* spans, int64_t span_count, sinkwell_step** step);
/* What that step would add to the bytes in use while it is open. */
SINKWELL_API sinkwell_status sinkwell_cache_bytes_needed(const sinkwell_cache* cache,
                                                         const sinkwell_step_entry* entries,
                                                         int64_t entry_count, int64_t* bytes);
/* The longest chunk at which there is room to feed all these tokens, or 0. */
SINKWELL_API sinkwell_status sinkwell_cache_longest_forward(const sinkwell_cache* cache,
                                                            const sinkwell_step_entry* entries,
                                                            int64_t entry_count, int64_t* tokens);
SINKWELL_API sinkwell_status sinkwell_cache_bytes_in_use(const sinkwell_cache* cache,
                                                         int64_t* bytes);
/* What `max_bytes` leaves, or -1 when there is no `max_bytes`. */
SINKWELL_API sinkwell_status sinkwell_cache_bytes_available(const sinkwell_cache* cache,
                                                            int64_t* bytes);
/* Gives the memory of free pages back to the system, or to `deallocate`. */
SINKWELL_API sinkwell_status sinkwell_cache_trim(sinkwell_cache* cache);

/* ---- Sequences ---- */

SINKWELL_API sinkwell_status sinkwell_sequence_length(const sinkwell_sequence* sequence,
                                                      int64_t* tokens);
/* The most that a rewind accepts now. */
SINKWELL_API sinkwell_status sinkwell_sequence_rewindable(const sinkwell_sequence* sequence,
                                                          int64_t* tokens);
SINKWELL_API sinkwell_status sinkwell_sequence_rewind(sinkwell_sequence* sequence, int64_t tokens);
SINKWELL_API sinkwell_status sinkwell_sequence_fork(const sinkwell_sequence* sequence,
                                                    sinkwell_sequence** copy);
/* Decodes the tokens that the next query may see in a layer, and gives their number. The arrays are
 * the host's and row-major: [room], [room, kv_heads, head_dim] and [room, kv_heads, value_dim]. If
 * all three are null and `room` is 0, it only counts. */
SINKWELL_API sinkwell_status sinkwell_sequence_read(const sinkwell_sequence* sequence,
                                                    int64_t layer, int64_t* positions, float* keys,
                                                    float* values, int64_t room, int64_t* tokens);
/* Replaces the file whole or not at all. `metadata` may be null. */
SINKWELL_API sinkwell_status sinkwell_sequence_save(const sinkwell_sequence* sequence,
                                                    const char* path,
                                                    const sinkwell_metadata* metadata);

SINKWELL_API sinkwell_status sinkwell_metadata_new(sinkwell_metadata** metadata);
SINKWELL_API sinkwell_status sinkwell_metadata_set(sinkwell_metadata* metadata, const char* key,
                                                   const char* value);
/* The value is null if there is no such key, and lasts until `metadata` is changed or freed. One
 * that holds a null character is a format error. */
SINKWELL_API sinkwell_status sinkwell_metadata_get(const sinkwell_metadata* metadata,
                                                   const char* key, const char** value);

/* ---- Steps ---- */

/* The position of each token. `count` must be the tokens of all the step's entries. */
SINKWELL_API sinkwell_status sinkwell_step_positions(const sinkwell_step* step, int64_t* positions,
                                                     int64_t count);
/* Has the commit keep only the first `tokens`. Unless told, a chain keeps all. */
SINKWELL_API sinkwell_status sinkwell_step_accept(sinkwell_step* step,
                                                  const sinkwell_sequence* sequence,
                                                  int64_t tokens);
/* Has the commit keep a root, and then a child of each node in turn. A tree must be told. */
SINKWELL_API sinkwell_status sinkwell_step_accept_path(sinkwell_step* step,
                                                       const sinkwell_sequence* sequence,
                                                       const int64_t* path, int64_t count);
/* These end the step. Its handle must still be freed. */
SINKWELL_API sinkwell_status sinkwell_step_commit(sinkwell_step* step);
SINKWELL_API sinkwell_status sinkwell_step_abort(sinkwell_step* step);

/* Comes before a CUDA stream is captured. Until a replay or the step's end, sinkwell_attention then
 * only adds its layer to the graph. Keep the recording for as long as the graph. */
SINKWELL_API sinkwell_status sinkwell_step_record(sinkwell_step* step,
                                                  sinkwell_recording** recording);
/* Attends the recording's layers, at any lengths, for up to as many sequences and tokens as it had.
 * `launch` launches the graph on `stream`. Any result but 0 cancels the call. */
SINKWELL_API sinkwell_status sinkwell_step_replay(sinkwell_step* step,
                                                  const sinkwell_recording* recording,
                                                  int32_t (*launch)(void* context), void* context,
                                                  void* stream);

/* ---- Attention ---- */

enum { SINKWELL_DTYPE_F32 = 1, SINKWELL_DTYPE_F16 = 2, SINKWELL_DTYPE_BF16 = 3 };

/* A view of [tokens, heads, dim]. One that is zero throughout is not given. */
typedef struct sinkwell_tensor {
  void* data;
  /* A SINKWELL_DTYPE_*. */
  int64_t dtype;
  int64_t shape[3];
  /* Three, which count elements and may be negative. May be null, for row-major without gaps. */
  const int64_t* strides;
} sinkwell_tensor;

/* The same, for reading. */
typedef struct sinkwell_const_tensor {
  const void* data;
  int64_t dtype;
  int64_t shape[3];
  const int64_t* strides;
} sinkwell_const_tensor;

/* Tensors hold the step's sequences one after another. */
typedef struct sinkwell_attention_args {
  uint64_t size;
  sinkwell_step* step;
  int64_t layer;
  /* [tokens, query heads, head_dim] */
  sinkwell_const_tensor query;
  /* [tokens, kv_heads, head_dim]. Not for a layer that shares. */
  sinkwell_const_tensor key;
  /* [tokens, kv_heads, value_dim]. Not for a layer that shares or has its values in its keys. */
  sinkwell_const_tensor value;
  /* [tokens, query heads, value_dim]. It may be `query` itself, but not overlap it otherwise. */
  sinkwell_tensor out;
  /* Receives the log of the softmax denominator, as row-major [tokens, query heads]. */
  float* lse;
  int64_t lse_count;
  /* May be null, for head_dim ** -0.5. */
  const double* scale;
  /* If given, scaled scores become softcap * tanh(score / softcap). */
  double softcap;
  /* One logit per query head that joins the softmax denominator. */
  const float* sinks;
  int64_t sinks_count;
  /* One slope per query head; slope * distance is subtracted from each score. */
  const float* alibi_slopes;
  int64_t alibi_slopes_count;
  /* May be null. Called on the calling thread between pieces of work. Any result but 0 cancels the
   * call, and the layer then counts as not attended. */
  int32_t (*poll)(void* context);
  void* poll_context;
  /* The most workers. As sinkwell_set_threads has it unless given. */
  int64_t threads;
  /* May be null. A host's own threads: it must call work(job, 0) to work(job, workers - 1) once
   * each, on any threads, together or in turn, and return when they all have. */
  void (*pool)(void* context, int32_t workers, void (*work)(void* job, int32_t worker), void* job);
  void* pool_context;
  /* For a cache on a GPU, the cudaStream_t or sycl::queue*. May be null, for the default one. */
  void* stream;
  /* Unless 0, this layer stays causal in a step that has spans. */
  int64_t no_spans;
  /* May be null. Row-major [tokens, select_heads, select_count] ids of blocks, where select_heads
   * is kv_heads or 1. A query sees a key only if the rule allows it and this lists its block. */
  const int64_t* select;
  int64_t select_heads;
  int64_t select_count;
  /* The keys in a block. 1 unless given. */
  int64_t select_block;
} sinkwell_attention_args;

/* Stores the step's keys and values for one layer, then attends over what each query sees. */
SINKWELL_API sinkwell_status sinkwell_attention(const sinkwell_attention_args* args);

/* The fields are those of sinkwell_attention_args. */
typedef struct sinkwell_step_store_args {
  uint64_t size;
  int64_t layer;
  sinkwell_const_tensor key;
  sinkwell_const_tensor value;
  int32_t (*poll)(void* context);
  void* poll_context;
  int64_t threads;
  void (*pool)(void* context, int32_t workers, void (*work)(void* job, int32_t worker), void* job);
  void* pool_context;
  void* stream;
} sinkwell_step_store_args;

/* Stores as sinkwell_attention does, and attends nothing. The layer then counts as attended. */
SINKWELL_API sinkwell_status sinkwell_step_store(sinkwell_step* step,
                                                 const sinkwell_step_store_args* args);

/* ---- The process ---- */

/* Its strings last as long as the process. */
typedef struct sinkwell_info {
  uint64_t size;
  const char* version;
  /* The kernel in use. */
  const char* isa;
  /* Every kernel that this machine can run. */
  const char* const* isas;
  int64_t isas_count;
  int64_t threads;
  /* "openmp" or "threads". */
  const char* threading;
  /* The attention kernel for CUDA. Empty in a build without CUDA. */
  const char* cuda_kernel;
  /* The same for XPU. */
  const char* xpu_kernel;
} sinkwell_info;

/* Fills every field but `size`, which the caller sets. */
SINKWELL_API sinkwell_status sinkwell_get_info(sinkwell_info* info);
/* Sets the thread count for the whole process. 0 restores the default. */
SINKWELL_API sinkwell_status sinkwell_set_threads(int64_t threads);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming) */
