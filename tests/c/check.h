/* A check that fails says where, and ends the program. */
#pragma once

#include <sinkwell/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check_at(int holds, const char* text, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s\nThe last message was: %s\n", file, line, text,
          sinkwell_error_message());
  exit(1);
}

static inline int is_near(double value, double expected) {
  return value - expected < 1e-4 && expected - value < 1e-4;
}

#define CHECK(condition) check_at((condition) != 0, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == SINKWELL_OK)
#define NEAR(value, expected) CHECK(is_near(value, expected))
#define FAILS(kind, words, call) \
  CHECK((call) == SINKWELL_##kind && strstr(sinkwell_error_message(), words))
#define REFUSES(words, call) FAILS(ARGUMENT_ERROR, words, call)
