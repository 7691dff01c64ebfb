// The images and clips of a job's prompt, and the keys by which the caches know that prompt.
#pragma once

#include "engine/engine.h"

// The prompt's tokens, but with negative numbers from an item's digest in place of its
// placeholders. So equal keys mean equal rows, and a text has the keys that are its tokens.
typedef struct {
    const int32_t *keys; // [prompt length]
    void *block;         // Holds the keys, the items and their files. NULL if there is no item.
} JobMedia;

bool job_media_check(const JobRequest *request, const ModelInfo *model, Error *error);
// For the job's own copy of a request, whose `media` are still the caller's: replaces them with
// copies, which take over what was decoded. After a failure the request has none.
bool job_media_take(JobMedia *media, Budget *budget, const ModelInfo *model, JobRequest *request,
                    Error *error);
void job_media_free(JobMedia *media, const JobRequest *request);

// The first item that ends after `position`, or NULL.
PromptMedia *job_media_next(const JobRequest *request, size_t position);
// The last place, up to `length`, from which a sequence may go on when that many keys agree.
size_t job_media_resumable(const JobRequest *request, const ModelInfo *model, size_t length);
