#include "engine/job_media.h"

#include "base/checked.h"

// An item's keys repeat its digest, so only this many tell it from every other.
#define DIGEST_KEYS (sizeof(Digest) / sizeof(int32_t))

static bool check_item(const MediaItem *item, const ModelInfo *model, Error *error) {
    bool is_image = item->kind == MEDIA_IMAGE;
    if (is_image ? !model->image : !model->audio) {
        return error_set(error, ERROR_UNSUPPORTED, "the model takes no %s: %s",
                         is_image ? "images" : "audio", model->why_absent[item->kind]);
    }
    size_t most = is_image ? model->image->max_tokens : model->audio->max_tokens;
    if (item->token_count == 0 || item->token_count > most) {
        return error_set(error, ERROR_INVALID, "%s takes 1 to %zu tokens, not %zu",
                         is_image ? "an image" : "a clip", most, item->token_count);
    }
    return true;
}

bool job_media_check(const JobRequest *request, const ModelInfo *model, Error *error) {
    if (request->media_count > 0 && request->score_prompt) {
        return error_set(error, ERROR_UNSUPPORTED, "a prompt with images or audio has no logprobs");
    }
    size_t end = 0;
    for (size_t i = 0; i < request->media_count; i++) {
        const PromptMedia *media = &request->media[i];
        if (!check_item(&media->item, model, error)) {
            return false;
        }
        if (media->start < end ||
            size_add(media->start, media->item.token_count) > request->prompt_length) {
            return error_set(error, ERROR_INVALID,
                             "images and clips must lie within the prompt, one after another");
        }
        end = prompt_media_end(media);
    }
    return true;
}

// A tower has other bits on a GPU, and the disk cache outlives a plan.
static void write_keys(const PromptMedia *media, const ModelInfo *model, int32_t *keys) {
    Digest digest = digest_extend(media->item.digest, &model->towers_on_gpu, sizeof(bool));
    int32_t words[DIGEST_KEYS];
    memcpy(words, digest.bytes, sizeof words);
    for (size_t i = 0; i < media->item.token_count; i++) {
        keys[media->start + i] = words[i % DIGEST_KEYS] | INT32_MIN;
    }
}

static size_t block_size(const JobRequest *request) {
    size_t size =
        request->media_count * sizeof(PromptMedia) + request->prompt_length * sizeof(int32_t);
    for (size_t i = 0; i < request->media_count; i++) {
        size = size_add(size, request->media[i].item.file.length);
    }
    return size;
}

bool job_media_take(JobMedia *media, Budget *budget, const ModelInfo *model, JobRequest *request,
                    Error *error) {
    *media = (JobMedia){.keys = request->prompt};
    if (request->media_count == 0) {
        return true;
    }
    media->block = budget_alloc(budget, block_size(request), error);
    if (!media->block) {
        request->media_count = 0;
        return false;
    }
    PromptMedia *copies = media->block;
    int32_t *keys = (int32_t *)(copies + request->media_count);
    char *files = (char *)(keys + request->prompt_length);
    memcpy(keys, request->prompt, request->prompt_length * sizeof *keys);
    for (size_t i = 0; i < request->media_count; i++) {
        Slice file = request->media[i].item.file;
        copies[i] = request->media[i];
        copies[i].item.file.bytes = memcpy(files, file.bytes, file.length);
        files += file.length;
        request->media[i].item.data = NULL;
        write_keys(&copies[i], model, keys);
    }
    request->media = copies;
    media->keys = keys;
    return true;
}

void job_media_free(JobMedia *media, const JobRequest *request) {
    for (size_t i = 0; media->block && i < request->media_count; i++) {
        media_unload(&request->media[i].item);
    }
    budget_free(media->block);
}

PromptMedia *job_media_next(const JobRequest *request, size_t position) {
    for (size_t i = 0; i < request->media_count; i++) {
        if (prompt_media_end(&request->media[i]) > position) {
            return &request->media[i];
        }
    }
    return NULL;
}

size_t job_media_resumable(const JobRequest *request, const ModelInfo *model, size_t length) {
    const PromptMedia *media = job_media_next(request, length);
    if (!media || media->start >= length) {
        return length;
    }
    bool is_sure = length - media->start >= DIGEST_KEYS;
    return is_sure && !model_reads_two_way(model, &media->item) ? length : media->start;
}
