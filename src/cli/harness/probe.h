// A prompt that no cache has seen, and the checks of its reply.
#pragma once

#include <stdint.h>

#include "base/buffer.h"

// A reply needs so many tokens for the code word and a few lines.
#define PROBE_LEAST_REPLY_TOKENS 48

typedef struct {
    uint64_t nonce;
    char code_word[24]; // As in "KESTREL-4821".
    size_t lines;       // Numbered lines that are asked for.
} Probe;

// Asks for as many lines as surely fit `reply_tokens`.
Probe probe_create(size_t reply_tokens);
// The nonce, about `filler` bytes of notes with the code word in their middle, and the task.
void probe_write_prompt(const Probe *probe, size_t filler, Buffer *prompt);
// `reply` ends with a NUL.
bool probe_is_recalled(const Probe *probe, const char *reply);
// Lines that begin with 1, 2, 3 and so on, in that order.
size_t probe_count_lines(const char *reply);
