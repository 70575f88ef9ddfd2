#include <vector>

#include "core/backend.h"
#include "core/refusal.h"
#include "frontend/call_checks.h"
#include "frontend/placement.h"
#include "frontend/tensor_checks.h"
#include "sinkwell/borrowed.h"

namespace sinkwell::borrowed {

void merge(const MergeArgs& args) {
  if (args.parts.empty()) refuse("merge: there are no parts. Give at least one.");
  const auto shape = args.parts.front().out.shape;
  const Index tokens = shape[0];
  const Index heads = shape[1];
  check_bounds("merge: the size of a head", shape[2], 1, kMaxHeadDim);
  check_tensor("merge: out", args.out, shape, "that of the parts");
  check_writable("merge: out", args.out);
  float* lse = checked_lse("merge: lse", args.lse, tokens, heads);
  std::vector<Merge::Part> parts;
  for (const Part& part : args.parts) {
    check_tensor("merge: a part's output", part.out, shape, "that of the first part");
    check_lse_size("merge: a part's lse", part.lse, tokens, heads);
    check_apart_or_same("merge: out", args.out, "a part's output", part.out);
    parts.push_back({part.out, part.lse.data()});
  }
  const auto [device, backend, launch] = Placement(args.on_gpu, args.threads);
  backend.merge({parts, args.out, lse}, launch);
}

}  // namespace sinkwell::borrowed
