#pragma once

namespace sinkwell {

/// What `set_threads` chose, or else the default as it stands now for the calling thread.
int thread_count();

}  // namespace sinkwell
