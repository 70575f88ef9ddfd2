// All that C++ and C programs may rely on. This only has to compile, and to link against the shared
// library. Add a line for whatever becomes public, and never change or remove one.
#include <sinkwell/c.h>
#include <sinkwell/sinkwell.h>

#include <type_traits>

#include "record.h"

using namespace sinkwell;
using std::function, std::optional, std::span, std::string, std::vector;

using Int = std::int64_t;
using Ints = span<const Int>;
using Bytes = span<const std::byte>;
using MaybeInt = optional<Int>;
using MaybeReal = optional<double>;
using MaybeTensor = optional<ConstTensor>;
using MaybeFloats = optional<span<const float>>;
using MaybeLse = optional<span<float>>;
using Layers = vector<optional<Layer>>;

template <class... Class>
constexpr bool kMoveOnly = ((std::movable<Class> && !std::copyable<Class>) && ...);
template <class... Class>
constexpr bool kComparable = (std::equality_comparable<Class> && ...);

static_assert(kMaxHeadDim == 1024 && kMaxKvHeads == 65536 && kMaxLength == Int{1} << 40);
static_assert(kMaxTreeNodes == 1024 && kMaxThreads == 1024 && kBlockValues == 32);
static_assert(kRecallBlock == 16 && kMaxRecall == 65536);
static_assert(count_from(0, Storage::f32, Storage::f16, Storage::bf16, Storage::fp8, Storage::int8,
                         Storage::int4));
static_assert(count_from(0, DType::f32, DType::f16, DType::bf16, DType::fp8_e4m3, DType::fp8_e5m2,
                         DType::boolean, DType::q8_0, DType::q4_0));
static_assert(kStorageNames[0] == "f32" && kStorageNames[1] == "f16" && kStorageNames[2] == "bf16");
static_assert(kStorageNames[3] == "fp8" && kStorageNames[4] == "int8" &&
              kStorageNames[5] == "int4");
static_assert(count_from(0, Device::cpu, Device::cuda, Device::xpu));
static_assert(kDeviceNames[0] == "cpu" && kDeviceNames[1] == "cuda" && kDeviceNames[2] == "xpu");

static_assert(kMoveOnly<Cache, Sequence, Step, PrefixIndex>);
static_assert(kMoveOnly<PrefixPin>);
static_assert(std::copyable<Tree> && std::copyable<Ring> && std::copyable<borrowed::MaskPlan>);
static_assert(std::copyable<Recording>);
static_assert(kComparable<StoragePair, Rope, Layer, LayerRange, RingOptions>);
static_assert(std::convertible_to<Storage, StoragePair> &&
              std::convertible_to<Tensor, ConstTensor>);
static_assert(std::constructible_from<StoragePair, Storage, Storage>);
static_assert(std::derived_from<Error, std::runtime_error>);
static_assert(std::same_as<Metadata, std::map<string, string>>);
static_assert(std::same_as<Tensor, BasicTensor<void, 3>>);
static_assert(std::same_as<ConstTensor, BasicTensor<const void, 3>>);
static_assert(std::same_as<borrowed::Pages, BasicTensor<void, 4>>);
static_assert(std::same_as<borrowed::ConstPages, BasicTensor<const void, 4>>);
static_assert(std::same_as<borrowed::Scales, MaybeFloats>);
static_assert(std::same_as<cuda::Matrix, BasicTensor<const void, 2>>);
static_assert(std::same_as<cuda::Workspace, function<void*(Int)>>);

FIELDS(Tensor, F(data, void*), F(dtype, DType), F(shape, std::array<Int, 3>),
       F(strides, std::array<Int, 3>));
FIELDS(StoragePair, F(key, Storage), F(value, Storage));
FIELDS(Rope, F(theta, MaybeReal), F(dims, MaybeInt), F(interleaved, bool),
       F(frequencies, optional<vector<double>>), F(magnitude, double));
FIELDS(Layer, F(kv_heads, Int), F(head_dim, Int), F(value_dim, MaybeInt), F(values_in_keys, bool),
       F(window, MaybeInt), F(sink_tokens, Int), F(chunk, MaybeInt), F(storage, StoragePair),
       F(rope, optional<Rope>), F(streaming, bool), F(shares, MaybeInt), F(recall, MaybeInt));
FIELDS(CacheOptions, F(max_forward, MaybeInt), F(rewind, Int), F(max_bytes, MaybeInt),
       F(device, Device), F(device_index, MaybeInt), F(allocator, const PageAllocator*),
       F(page_folder, optional<string>));
FIELDS(PageAllocator, F(allocate, function<void*(Int, Int)>),
       F(deallocate, function<void(void*, Int)>), F(stream, function<void*()>));
FIELDS(StepEntry, F(sequence, Sequence&), F(tokens, std::variant<Int, Tree>),
       F(spans, vector<TokenSpan>));
FIELDS(TokenSpan, F(begin, Int), F(end, Int));
FIELDS(StoredTokens, F(positions, vector<Int>), F(keys, vector<float>), F(values, vector<float>),
       F(kv_heads, Int), F(head_dim, Int), F(value_dim, Int));
FIELDS(Step::StoreArgs, F(layer, Int), F(key, ConstTensor), F(value, MaybeTensor),
       F(poll, function<void()>), F(threads, Threads), F(stream, optional<void*>));
FIELDS(Threads, F(count, MaybeInt), F(pool, function<void(int, const function<void(int)>&)>));
FIELDS(AttentionArgs, F(step, Step&), F(layer, Int), F(query, ConstTensor), F(key, MaybeTensor),
       F(value, MaybeTensor), F(out, Tensor), F(lse, MaybeLse), F(scale, MaybeReal),
       F(softcap, MaybeReal), F(sinks, MaybeFloats), F(alibi_slopes, MaybeFloats),
       F(poll, function<void()>), F(threads, Threads), F(stream, optional<void*>), F(spans, bool),
       F(select, optional<Integers<3>>), F(select_block, Int));
FIELDS(SavedInfo, F(layers, Layers), F(length, Int), F(rewindable, Int), F(metadata, Metadata));
FIELDS(Info, F(version, string), F(isa, string), F(isas, vector<string>), F(threads, Int),
       F(threading, string), F(cuda_kernel, string), F(cuda_kernels, vector<string>),
       F(xpu_kernel, string));
FIELDS(Usage, F(context, Int), F(sequences, Int), F(rewind, Int), F(device, Device));
FIELDS(LayerRange, F(begin, Int), F(end, Int));
FIELDS(PrefixOptions, F(interval, MaybeInt), F(max_bytes, MaybeInt), F(stateful, bool));
FIELDS(PrefixStats, F(lookups, Int), F(hits, Int), F(hit_tokens, Int), F(checkpoints, Int),
       F(evictions, Int), F(bytes, Int), F(idle_bytes, Int));
FIELDS(PrefixMatch, F(length, Int), F(bytes_needed, Int));
FIELDS(RingOptions, F(max_forward, Int), F(max_length, MaybeInt));
FIELDS(Ring::AttentionArgs, F(memory, span<std::byte>), F(position, Int), F(query, ConstTensor),
       F(key, MaybeTensor), F(value, MaybeTensor), F(out, Tensor), F(lse, MaybeLse),
       F(scale, MaybeReal), F(softcap, MaybeReal), F(sinks, MaybeFloats),
       F(alibi_slopes, MaybeFloats), F(threads, Threads));

using MaybeOnGpu = optional<borrowed::OnGpu>;
FIELDS(borrowed::OnGpu, F(workspace, cuda::Workspace), F(stream, void*), F(device, Device));
FIELDS(borrowed::NewTokens, F(key, ConstTensor), F(value, ConstTensor), F(slots, Ints),
       F(key_scales, MaybeFloats), F(value_scales, MaybeFloats));
FIELDS(borrowed::StoreArgs, F(key_pages, borrowed::Pages), F(value_pages, borrowed::Pages),
       F(tokens, span<const borrowed::NewTokens>), F(threads, Threads), F(on_gpu, MaybeOnGpu));
FIELDS(borrowed::Entry, F(queries, Int), F(keys, Int), F(first_query, MaybeInt), F(first_key, Int),
       F(page_table, optional<span<const std::int32_t>>), F(slots, optional<Ints>),
       F(query_offset, MaybeInt), F(mask, MaybeTensor), F(key_scales, MaybeFloats),
       F(value_scales, MaybeFloats), F(alibi_slopes, MaybeFloats),
       F(mask_plan, const borrowed::MaskPlan*), F(mask_scales, MaybeFloats));
FIELDS(borrowed::AttentionArgs, F(entries, span<const borrowed::Entry>), F(query, ConstTensor),
       F(key_pages, borrowed::ConstPages), F(value_pages, borrowed::ConstPages), F(out, Tensor),
       F(lse, MaybeLse), F(store, optional<borrowed::StoreArgs>), F(window, MaybeInt),
       F(sink_tokens, Int), F(chunk, MaybeInt), F(ahead, MaybeInt), F(value_query, MaybeTensor),
       F(scale, MaybeReal), F(softcap, MaybeReal), F(sinks, MaybeFloats), F(poll, function<void()>),
       F(threads, Threads), F(on_gpu, MaybeOnGpu), F(select, optional<Integers<3>>),
       F(select_block, Int));
FIELDS(borrowed::Part, F(out, ConstTensor), F(lse, span<const float>));
FIELDS(borrowed::MergeArgs, F(parts, span<const borrowed::Part>), F(out, Tensor), F(lse, MaybeLse),
       F(threads, Threads), F(on_gpu, MaybeOnGpu));

using MaybeList = optional<cuda::Integers<1>>;
using MaybeMatrix = optional<cuda::Matrix>;
FIELDS(cuda::Integers<2>, F(data, const void*), F(is_int64, bool), F(shape, std::array<Int, 2>),
       F(strides, std::array<Int, 2>));
FIELDS(cuda::AttentionArgs, F(batch, Int), F(query, ConstTensor), F(key_pages, borrowed::Pages),
       F(value_pages, borrowed::Pages), F(out, Tensor), F(lse, MaybeLse), F(key, MaybeTensor),
       F(value, MaybeTensor), F(cu_seqlens_q, MaybeList), F(cu_seqlens_k, MaybeList),
       F(cu_seqlens_k_new, MaybeList), F(seqused_q, MaybeList), F(cache_seqlens, MaybeList),
       F(cache_batch_idx, MaybeList), F(cache_leftpad, MaybeList), F(rotary_seqlens, MaybeList),
       F(page_table, optional<cuda::Integers<2>>), F(rotary_cos, MaybeMatrix),
       F(rotary_sin, MaybeMatrix), F(rotary_interleaved, bool), F(q_descale, MaybeMatrix),
       F(k_descale, MaybeMatrix), F(v_descale, MaybeMatrix), F(alibi_slopes, MaybeMatrix),
       F(window, MaybeInt), F(chunk, MaybeInt), F(ahead, MaybeInt), F(scale, MaybeReal),
       F(softcap, MaybeReal), F(sinks, MaybeFloats), F(workspace, cuda::Workspace),
       F(stream, void*), F(value_query, MaybeTensor), F(device, Device));
FIELDS(cuda::StoreArgs, F(key_pages, borrowed::Pages), F(value_pages, borrowed::Pages),
       F(key, ConstTensor), F(value, ConstTensor), F(slots, cuda::Integers<1>),
       F(key_scale, double), F(value_scale, double), F(workspace, cuda::Workspace),
       F(stream, void*), F(device, Device));

void functions() {
  has<void(const AttentionArgs&)>(attention);
  has<void(const Layer&)>(validate);
  has<void(const Layer&, Ints, Ints, span<bool>)>(mask);
  has<SavedInfo(const string&)>(inspect_saved);
  has<SavedInfo(Bytes)>(inspect_saved);
  has<Int(const Layers&, const Usage&, MaybeInt)>(peak_bytes);
  has<Int(const Layers&, const Usage&, Int)>(longest_forward);
  has<vector<LayerRange>(const Layers&, span<const double>)>(split_layers);
  has<void(MaybeInt)>(set_threads);
  has<Info()>(info);
  has<Tensor(void*, DType, std::array<Int, 3>)>(Tensor::dense);
  has<void(const borrowed::AttentionArgs&)>(borrowed::attention);
  has<void(const borrowed::StoreArgs&)>(borrowed::store);
  has<void(const borrowed::MergeArgs&)>(borrowed::merge);
  has<void(const cuda::AttentionArgs&)>(cuda::attention);
  has<void(const cuda::StoreArgs&)>(cuda::store);
  has<void()>(cuda::check);

  using Entries = span<const StepEntry>;
  using EntryList = std::initializer_list<StepEntry>;
  has<Sequence()>(&Cache::new_sequence);
  has<Sequence(const string&, Metadata*)>(&Cache::load);
  has<Sequence(Bytes, Metadata*)>(&Cache::load);
  has<Step(Entries)>(&Cache::step);
  has<Step(EntryList)>(&Cache::step);
  has<Int(Entries) const>(&Cache::bytes_needed);
  has<Int(EntryList) const>(&Cache::bytes_needed);
  has<Int(Entries) const>(&Cache::longest_forward);
  has<Int(EntryList) const>(&Cache::longest_forward);
  has<Int() const>(&Cache::bytes_in_use);
  has<MaybeInt() const>(&Cache::bytes_available);
  has<void()>(&Cache::trim);

  has<Int() const>(&Sequence::length);
  has<Int() const>(&Sequence::rewindable);
  has<void(Int)>(&Sequence::rewind);
  has<Sequence() const>(&Sequence::fork);
  has<void()>(&Sequence::free);
  has<StoredTokens(Int) const>(&Sequence::read);
  has<void(const string&, const Metadata&) const>(&Sequence::save);
  has<vector<std::byte>(const Metadata&) const>(&Sequence::to_bytes);

  has<Step&(Step&&) noexcept>(&Step::operator=);
  has<vector<Int>() const>(&Step::positions);
  has<const Layer&(Int) const>(&Step::layer);
  has<bool() const noexcept>(&Step::is_open);
  has<void(const Sequence&, Int)>(&Step::accept);
  has<void(const Sequence&, Ints)>(&Step::accept);
  has<void(const Sequence&, std::initializer_list<Int>)>(&Step::accept);
  has<void(const Step::StoreArgs&)>(&Step::store);
  has<void()>(&Step::commit);
  has<void()>(&Step::abort);
  has<Device() const>(&Step::device);
  has<Recording()>(&Step::record);
  has<void(const Recording&, const function<void()>&, void*)>(&Step::replay);
  has<Int() const>(&Recording::device_index);

  has<PrefixIndex&(PrefixIndex&&) noexcept>(&PrefixIndex::operator=);
  has<Sequence(Ints, std::string_view, vector<std::byte>*)>(&PrefixIndex::lookup);
  has<bool(Sequence&, Int)>(&PrefixIndex::mark);
  has<bool(Sequence&, Ints, std::string_view, optional<Bytes>)>(&PrefixIndex::insert);
  has<void()>(&PrefixIndex::clear);
  has<PrefixStats() const>(&PrefixIndex::stats);
  has<PrefixMatch(Ints, std::string_view) const>(&PrefixIndex::match);
  has<PrefixPin(Ints, std::string_view)>(&PrefixIndex::pin);
  has<Int() const>(&PrefixPin::length);
  has<void()>(&PrefixPin::release);

  has<Int() const>(&Tree::size);
  has<Ints() const>(&Tree::parents);
  has<Ints() const>(&Tree::depths);
  has<Int() const>(&Ring::bytes);
  has<void(const Ring::AttentionArgs&) const>(&Ring::attention);
  has<Int() const noexcept>(&CapacityError::shortfall);
}

void constructors_and_default_arguments(Step& step, Bytes bytes) {
  step.replay(step.record(), [] {});
  const Step moved(std::move(step));
  const Tree tree(vector<Int>{});
  const Ring ring(Layer{}, RingOptions{});
  const borrowed::MaskPlan plan(ConstTensor{});
  const Cache with_options(Layers{}, CacheOptions{});
  Cache cache(Layers{});
  const PrefixIndex index_with_options(cache, PrefixOptions{});
  PrefixIndex index(cache);
  Sequence sequence = index.lookup(Ints{});
  index.insert(sequence, Ints{});
  cache.load("path").save("path");
  static_cast<void>(cache.load(bytes).to_bytes());
  static_cast<void>(peak_bytes(Layers{}, Usage{}));
}

template <std::derived_from<Error> Kind, class... Details>
void throws(Details... details) {
  throw Kind("message", details...);
}

void errors() {
  has(throws<Error>);
  has(throws<ArgumentError>);
  has<void(Int)>(throws<CapacityError, Int>);
  has(throws<StateError>);
  has(throws<FormatError>);
  has(throws<DeviceError>);
}

// The C header.

using Size = std::uint64_t;
using Text = const char*;
using Status = std::int32_t;

static_assert(std::same_as<sinkwell_status, Status>);
static_assert(count_from(0, SINKWELL_OK, SINKWELL_ARGUMENT_ERROR, SINKWELL_CAPACITY_ERROR,
                         SINKWELL_STATE_ERROR, SINKWELL_FORMAT_ERROR, SINKWELL_DEVICE_ERROR,
                         SINKWELL_SYSTEM_ERROR, SINKWELL_CANCELLED, SINKWELL_UNKNOWN_ERROR));
static_assert(count_from(1, SINKWELL_STORAGE_F32, SINKWELL_STORAGE_F16, SINKWELL_STORAGE_BF16,
                         SINKWELL_STORAGE_FP8, SINKWELL_STORAGE_INT8, SINKWELL_STORAGE_INT4));
static_assert(count_from(1, SINKWELL_DTYPE_F32, SINKWELL_DTYPE_F16, SINKWELL_DTYPE_BF16));
static_assert(count_from(0, SINKWELL_DEVICE_CPU, SINKWELL_DEVICE_CUDA, SINKWELL_DEVICE_XPU));

// These three have no `size`, and so can never grow.
static_assert(sizeof(void*) != 8 ||
              (sizeof(sinkwell_step_entry) == 24 && sizeof(sinkwell_tensor) == 48 &&
               sizeof(sinkwell_const_tensor) == 48));
FIELDS(sinkwell_step_entry, F(sequence, sinkwell_sequence*), F(tokens, Int),
       F(parents, const Int*));
using Shape = Int[3];  // NOLINT(modernize-avoid-c-arrays)
FIELDS(sinkwell_tensor, F(data, void*), F(dtype, Int), F(shape, Shape), F(strides, const Int*));
FIELDS(sinkwell_const_tensor, F(data, const void*), F(dtype, Int), F(shape, Shape),
       F(strides, const Int*));

FIELDS(sinkwell_rope, F(size, Size), F(theta, double), F(dims, Int), F(interleaved, Int),
       F(frequencies, const double*), F(frequencies_count, Int), F(magnitude, double));
FIELDS(sinkwell_layer, F(size, Size), F(kv_heads, Int), F(head_dim, Int), F(value_dim, Int),
       F(values_in_keys, Int), F(window, Int), F(sink_tokens, Int), F(chunk, Int), F(storage, Int),
       F(value_storage, Int), F(rope, const sinkwell_rope*), F(streaming, Int),
       F(shares, const Int*), F(recall, Int));
FIELDS(sinkwell_cache_options, F(size, Size), F(max_forward, Int), F(rewind, Int),
       F(max_bytes, const Int*), F(device, Int), F(device_index, const Int*),
       F(allocate, void* (*)(void*, Int, Int)), F(deallocate, void (*)(void*, void*, Int)),
       F(allocator_context, void*), F(allocator_stream, void* (*)(void*)),
       F(page_folder, const char*));
FIELDS(sinkwell_attention_args, F(size, Size), F(step, sinkwell_step*), F(layer, Int),
       F(query, sinkwell_const_tensor), F(key, sinkwell_const_tensor),
       F(value, sinkwell_const_tensor), F(out, sinkwell_tensor), F(lse, float*), F(lse_count, Int),
       F(scale, const double*), F(softcap, double), F(sinks, const float*), F(sinks_count, Int),
       F(alibi_slopes, const float*), F(alibi_slopes_count, Int), F(poll, std::int32_t (*)(void*)),
       F(poll_context, void*), F(threads, Int),
       F(pool, void (*)(void*, std::int32_t, void (*)(void*, std::int32_t), void*)),
       F(pool_context, void*), F(stream, void*), F(no_spans, Int), F(select, const Int*),
       F(select_heads, Int), F(select_count, Int), F(select_block, Int));
FIELDS(sinkwell_span, F(entry, Int), F(begin, Int), F(end, Int));
FIELDS(sinkwell_step_store_args, F(size, Size), F(layer, Int), F(key, sinkwell_const_tensor),
       F(value, sinkwell_const_tensor), F(poll, std::int32_t (*)(void*)), F(poll_context, void*),
       F(threads, Int),
       F(pool, void (*)(void*, std::int32_t, void (*)(void*, std::int32_t), void*)),
       F(pool_context, void*), F(stream, void*));
FIELDS(sinkwell_info, F(size, Size), F(version, Text), F(isa, Text), F(isas, const Text*),
       F(isas_count, Int), F(threads, Int), F(threading, Text), F(cuda_kernel, Text),
       F(xpu_kernel, Text));

void c_functions() {
  using Entries = const sinkwell_step_entry*;
  has<Text()>(sinkwell_error_message);
  has<Int()>(sinkwell_error_shortfall);
  has<std::int32_t()>(sinkwell_error_errno);

  has<Status(const sinkwell_layer* const*, Int, const sinkwell_cache_options*, sinkwell_cache**)>(
      sinkwell_cache_new);
  has<Status(sinkwell_cache*, sinkwell_sequence**)>(sinkwell_cache_new_sequence);
  has<Status(sinkwell_cache*, Text, sinkwell_metadata*, sinkwell_sequence**)>(sinkwell_cache_load);
  has<Status(sinkwell_cache*, Entries, Int, sinkwell_step**)>(sinkwell_cache_step);
  has<Status(const sinkwell_cache*, Entries, Int, Int*)>(sinkwell_cache_bytes_needed);
  has<Status(const sinkwell_cache*, Entries, Int, Int*)>(sinkwell_cache_longest_forward);
  has<Status(const sinkwell_cache*, Int*)>(sinkwell_cache_bytes_in_use);
  has<Status(const sinkwell_cache*, Int*)>(sinkwell_cache_bytes_available);
  has<Status(sinkwell_cache*)>(sinkwell_cache_trim);
  has<void(sinkwell_cache*)>(sinkwell_cache_free);

  has<Status(const sinkwell_sequence*, Int*)>(sinkwell_sequence_length);
  has<Status(const sinkwell_sequence*, Int*)>(sinkwell_sequence_rewindable);
  has<Status(sinkwell_sequence*, Int)>(sinkwell_sequence_rewind);
  has<Status(const sinkwell_sequence*, sinkwell_sequence**)>(sinkwell_sequence_fork);
  has<Status(const sinkwell_sequence*, Text, const sinkwell_metadata*)>(sinkwell_sequence_save);
  has<void(sinkwell_sequence*)>(sinkwell_sequence_free);

  has<Status(sinkwell_metadata**)>(sinkwell_metadata_new);
  has<Status(sinkwell_metadata*, Text, Text)>(sinkwell_metadata_set);
  has<Status(const sinkwell_metadata*, Text, Text*)>(sinkwell_metadata_get);
  has<void(sinkwell_metadata*)>(sinkwell_metadata_free);

  has<Status(const sinkwell_step*, Int*, Int)>(sinkwell_step_positions);
  has<Status(sinkwell_step*, const sinkwell_sequence*, Int)>(sinkwell_step_accept);
  has<Status(sinkwell_step*, const sinkwell_sequence*, const Int*, Int)>(sinkwell_step_accept_path);
  has<Status(sinkwell_step*)>(sinkwell_step_commit);
  has<Status(sinkwell_step*)>(sinkwell_step_abort);
  has<void(sinkwell_step*)>(sinkwell_step_free);
  has<Status(sinkwell_step*, sinkwell_recording**)>(sinkwell_step_record);
  has<Status(sinkwell_step*, const sinkwell_recording*, std::int32_t (*)(void*), void*, void*)>(
      sinkwell_step_replay);
  has<void(sinkwell_recording*)>(sinkwell_recording_free);

  has<Status(const sinkwell_attention_args*)>(sinkwell_attention);
  has<Status(sinkwell_cache*, Entries, Int, const sinkwell_span*, Int, sinkwell_step**)>(
      sinkwell_cache_step_with_spans);
  has<Status(sinkwell_step*, const sinkwell_step_store_args*)>(sinkwell_step_store);
  has<Status(const sinkwell_sequence*, Int, Int*, float*, float*, Int, Int*)>(
      sinkwell_sequence_read);
  has<Status(sinkwell_info*)>(sinkwell_get_info);
  has<Status(Int)>(sinkwell_set_threads);
}

int main() { return 0; }
