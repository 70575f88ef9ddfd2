#include "core/findings.h"

#include "core/refusal.h"

namespace sinkwell {
namespace {

std::string offsets_words(const char* name, const char* tensor, const Integers<1>& offsets,
                          const Finding& finding, Index most) {
  const Index begin = integer_at(offsets, finding.index);
  if (finding.value > most) {
    return message(name, " ends at ", finding.value, ", but ", tensor, " has ", most, " tokens.");
  }
  if (begin < 0)
    return message(name, "[", finding.index, "] is ", begin, ", but must not be negative.");
  return message(name, " falls from ", begin, " to ", finding.value, " at index ",
                 finding.index + 1,
                 ", but offsets must not decrease. Pass the running sum of the lengths, from 0.");
}

std::string room_words(Index index, Index length, Index added, Index room, const Lengths& given) {
  const bool has_offsets = given.cu_seqlens_k.data != nullptr;
  std::string holder =
      message(has_offsets ? "cu_seqlens_k gives it " : "k_cache has room for ", room);
  if (given.paged)
    holder = message("page_table has room for ", room, ", in pages of ", given.page_size);
  return message(given.cache_seqlens.data == nullptr ? "cu_seqlens_k" : "cache_seqlens",
                 " gives sequence ", index, " ", length, " tokens",
                 added > 0 ? message(" and k adds ", added) : "", ", but ", holder, ".");
}

}  // namespace

std::string words_for(const Finding& finding) {
  const auto offsets = [&](const char* name) {
    return message(name, " has ", finding.value, " at an end of sequence ", finding.index,
                   ", but offsets must not decrease, nor leave their tensor.");
  };
  const auto item = [&](const char* name, const char* rule) {
    return message(name, "[", finding.index, "] is ", finding.value, ", but ", rule, ".");
  };
  const auto sequence = [&](const char* before, const char* after) {
    return message("sequence ", finding.index, before, finding.value, after);
  };
  switch (finding.flaw) {
    case Flaw::cu_seqlens_q:
      return offsets("cu_seqlens_q");
    case Flaw::cu_seqlens_k:
      return offsets("cu_seqlens_k");
    case Flaw::cu_seqlens_k_new:
      return offsets("cu_seqlens_k_new");
    case Flaw::seqused_q:
      return item("seqused_q", "must be from 0 to the sequence's count of queries");
    case Flaw::cache_batch_idx:
      return item("cache_batch_idx", "must be a row of the cache, or of the page table");
    case Flaw::cache_seqlens:
      return item("cache_seqlens", "must be from 0 to the room that the sequence has, or -1");
    case Flaw::no_room:
      return sequence(" would have ", " tokens, which is more than it has room for.");
    case Flaw::cache_leftpad:
      return item("cache_leftpad", "must be from 0 to cache_seqlens, which includes it");
    case Flaw::page_table:
      return sequence(" has keys in page ", " of its page_table, but there is no such page.");
    case Flaw::rotary_position:
      return sequence(" has a token at position ", ", but rotary_cos has no such row.");
    case Flaw::shared_row:
      return sequence(" and another both append to row ", ". Give each its own row.");
    case Flaw::shared_slot:
      return sequence(" and another token append to one slot of page ",
                      ". Copy a shared page before appending to it.");
    case Flaw::slot:
      return item("slots", "the pages have no such slot");
    case Flaw::bare_graph:
      return "a step's graph was launched by itself. Launch it through the step's replay.";
    default:
      return item("slots", "so is another, and only one slot may repeat, as that of padding");
  }
}

std::string words_for(const Finding& finding, Index most, const Lengths& given,
                      const Extent& extent) {
  const auto [flaw, index, value] = finding;
  if (flaw == Flaw::cu_seqlens_q)
    return offsets_words("cu_seqlens_q", "q", given.cu_seqlens_q, finding, most);
  if (flaw == Flaw::cu_seqlens_k) {
    return offsets_words("cu_seqlens_k", "k_cache", given.cu_seqlens_k, finding, most);
  }
  if (flaw == Flaw::cu_seqlens_k_new) {
    return offsets_words("cu_seqlens_k_new", "k", given.cu_seqlens_k_new, finding, most);
  }
  if (flaw == Flaw::seqused_q || flaw == Flaw::cache_batch_idx || flaw == Flaw::cache_leftpad) {
    return message(words_for(finding), " Here the most is ", most, ".");
  }
  if (value < 0) return words_for(finding);
  if (flaw == Flaw::cache_seqlens) return room_words(index, value, extent.added, most, given);
  if (flaw == Flaw::no_room)
    return room_words(index, value - extent.added, extent.added, most, given);
  if (flaw != Flaw::rotary_position) return words_for(finding);
  return message("rotary_cos has ", given.rotary_rows, " rows, but a token stands at position ",
                 value, ". Pass longer tables.");
}

}  // namespace sinkwell
