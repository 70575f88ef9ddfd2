#include "backends/gpu/parcel.h"

#include <memory>

namespace sinkwell::gpu {

void Parcel::send_to(std::byte* memory, const CallSite& site) const {
  const Runtime& runtime = site.runtime();
  auto* all = reinterpret_cast<Word*>(memory);
  for (const auto& point : pointers_) point(all);
  if (!is_bulky_) {
    const auto patch = [&](Index i) { return Patch{all + i, words_[i]}; };
    return send_patches(runtime, std::ssize(words_), patch, site.stream());
  }
  Event sent = runtime.make_event();
  const auto destroy = [&](const Event* event) { runtime.destroy(*event); };
  const std::unique_ptr<const Event, decltype(destroy)> owner(&sent, destroy);
  runtime.copy(all, words_.data(), std::ssize(words_) * kWordBytes, Way::to_device, site.stream());
  runtime.mark(sent, site.stream());
  runtime.wait_for(sent);
}

std::byte* Parcel::send(const CallSite& site, const Launch& launch, Index scratch_bytes) const {
  std::byte* memory = take_workspace(site, launch, bytes() + scratch_bytes);
  send_to(memory, site);
  return memory + bytes();
}

}  // namespace sinkwell::gpu
