# The probes that bench/attention.py loads to measure the machine's limits.
add_library(sinkwell_limits MODULE limits.cpp)
target_compile_features(sinkwell_limits PRIVATE cxx_std_20)
target_compile_options(sinkwell_limits PRIVATE -O3 -ffp-contract=fast)
