#include "media/sound_file.h"

#include <math.h>
#include <sndfile.h>
#include <soxr.h>

#include "base/checked.h"
#include "media/file_type.h"
#include "media/ogg_pages.h"

#define BLOCK_VALUES 4096 // libsndfile takes at most 1024 channels.
#define MIN_RATE 1000
#define MAX_RATE 1536000
// Floats are meant to lie within 1, but some programs write them at the scale of integers.
#define MAX_AMPLITUDE 4e9f
// What the codecs and the resampler allocate for themselves.
#define LIBRARIES_SIZE (8 * MIB)

// libsndfile reports a failure to open in a global, and soxr shares tables between resamplers.
// Nothing is charged under the lock: a charge may wait for the engine's thread, which decodes too.
static pthread_mutex_t libraries_lock = PTHREAD_MUTEX_INITIALIZER;

typedef struct {
    Slice file;
    sf_count_t position;
    const char *name;
    SNDFILE *handle;
    SF_INFO info;
    float block[BLOCK_VALUES];
} Sound;

static sf_count_t file_length(void *context) {
    return (sf_count_t)((Sound *)context)->file.length;
}

static sf_count_t file_tell(void *context) {
    return ((Sound *)context)->position;
}

static sf_count_t file_seek(sf_count_t offset, int whence, void *context) {
    Sound *sound = context;
    sf_count_t base = whence == SEEK_CUR ? sound->position : 0;
    sf_count_t target;
    if (__builtin_add_overflow(whence == SEEK_END ? file_length(sound) : base, offset, &target) ||
        target < 0) {
        return -1;
    }
    sound->position = target;
    return target;
}

static sf_count_t file_read(void *bytes, sf_count_t count, void *context) {
    Sound *sound = context;
    if (count <= 0 || sound->position >= file_length(sound)) {
        return 0;
    }
    size_t size = size_min((size_t)count, sound->file.length - (size_t)sound->position);
    memcpy(bytes, sound->file.bytes + sound->position, size);
    sound->position += (sf_count_t)size;
    return (sf_count_t)size;
}

static bool damaged(const Sound *sound, const char *cause, Error *error) {
    size_t length = strlen(cause);
    length -= length > 0 && cause[length - 1] == '.';
    return error_set(error, ERROR_INVALID, "the %s file is damaged: %.*s", sound->name, (int)length,
                     cause);
}

static void close_sound(Budget *budget, Sound *sound) {
    if (sound->handle) {
        sf_close(sound->handle);
    }
    pthread_mutex_unlock(&libraries_lock);
    budget_refund(budget, LIBRARIES_SIZE);
}

static bool check_header(const Sound *sound, Error *error) {
    if (!sound->handle) {
        return damaged(sound, sf_strerror(NULL), error);
    }
    if (sound->info.samplerate < MIN_RATE || sound->info.samplerate > MAX_RATE) {
        return error_set(error, ERROR_UNSUPPORTED, "the sample rate is %d Hz, not from %d to %d",
                         sound->info.samplerate, MIN_RATE, MAX_RATE);
    }
    return true;
}

static bool open_sound(Budget *budget, Slice file, Sound *sound, Error *error) {
    FileType type = file_type(file);
    *sound = (Sound){.file = file, .name = type.name};
    if (type.format != FILE_SOUND) {
        file_type_refuse(file, "WAV, FLAC, Ogg or MP3", error);
        return false;
    }
    const char *fault = slice_starts_with(file, "OggS") ? ogg_pages_fault(file) : NULL;
    if (fault) {
        damaged(sound, fault, error);
        return false;
    }
    if (!budget_charge(budget, LIBRARIES_SIZE, error)) {
        return false;
    }
    pthread_mutex_lock(&libraries_lock);
    SF_VIRTUAL_IO io = {file_length, file_seek, file_read, NULL, file_tell};
    sound->handle = sf_open_virtual(&io, SFM_READ, &sound->info, sound);
    if (!check_header(sound, error)) {
        close_sound(budget, sound);
        return false;
    }
    return true;
}

// Leaves the mean of the channels at the start of the block. It gives 0 at the end.
static size_t read_block(Sound *sound) {
    size_t channels = (size_t)sound->info.channels;
    sf_count_t got =
        sf_readf_float(sound->handle, sound->block, (sf_count_t)(BLOCK_VALUES / channels));
    size_t frames = got > 0 ? (size_t)got : 0;
    for (size_t frame = 0; frame < frames; frame++) {
        float sum = 0;
        for (size_t channel = 0; channel < channels; channel++) {
            sum += sound->block[frame * channels + channel];
        }
        sound->block[frame] = sum / (float)channels;
    }
    return frames;
}

// An MP3's length may be a guess, and a file that was written to a pipe may state none.
static bool states_length(const Sound *sound) {
    return (sound->info.format & SF_FORMAT_TYPEMASK) != SF_FORMAT_MPEG &&
           sound->info.frames != SF_COUNT_MAX;
}

// Stops once there are more than `most`.
static size_t count_frames(Sound *sound, size_t most) {
    size_t frames = 0;
    for (size_t got; frames <= most && (got = read_block(sound)) > 0;) {
        frames += got;
    }
    return frames;
}

static size_t resampled_count(const Sound *sound, size_t frames, size_t rate) {
    return size_div_up(size_mul(frames, rate), (size_t)sound->info.samplerate);
}

bool sound_file_measure(Budget *budget, Slice file, size_t rate, size_t most, size_t *count,
                        Error *error) {
    Sound sound;
    if (!open_sound(budget, file, &sound, error)) {
        return false;
    }
    size_t most_frames = most * (size_t)sound.info.samplerate / rate;
    bool is_stated = states_length(&sound);
    size_t frames = is_stated ? (size_t)sound.info.frames : count_frames(&sound, most_frames);
    close_sound(budget, &sound);
    *count = resampled_count(&sound, frames, rate);
    double limit = (double)most / (double)rate;
    if (*count > most && is_stated) {
        return error_set(error, ERROR_INVALID, "the clip lasts %.2f seconds, and the limit is %g",
                         (double)frames / sound.info.samplerate, limit);
    }
    return *count <= most || error_set(error, ERROR_INVALID,
                                       "the clip lasts more than the limit of %g seconds", limit);
}

static bool are_in_range(const float *samples, size_t count) {
    bool ok = true;
    for (size_t i = 0; i < count; i++) {
        ok &= fabsf(samples[i]) <= MAX_AMPLITUDE;
    }
    return ok;
}

// Without a resampler the samples are copied. No input flushes it.
static size_t emit(soxr_t resampler, const float *input, size_t count, float *output, size_t room) {
    size_t written = size_min(count, room);
    if (resampler) {
        soxr_process(resampler, count ? input : NULL, count, NULL, output, room, &written);
    } else {
        memcpy(output, input, written * sizeof(float));
    }
    return written;
}

static bool read_all(Sound *sound, soxr_t resampler, size_t rate, float *samples, size_t count,
                     Error *error) {
    size_t frames = 0;
    size_t written = 0;
    size_t got;
    do {
        got = resampled_count(sound, frames, rate) <= count ? read_block(sound) : 0;
        if (!are_in_range(sound->block, got)) {
            return damaged(sound, "a sample is out of range", error);
        }
        frames += got;
        written += emit(resampler, sound->block, got, samples + written, count - written);
    } while (got > 0);
    if (resampled_count(sound, frames, rate) < count) {
        return damaged(sound, "it ends early", error);
    }
    return true;
}

bool sound_file_decode(Budget *budget, Slice file, size_t rate, float *samples, size_t count,
                       Error *error) {
    Sound sound;
    if (!open_sound(budget, file, &sound, error)) {
        return false;
    }
    soxr_t resampler = NULL;
    soxr_error_t failure = NULL;
    if ((size_t)sound.info.samplerate != rate) {
        soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
        resampler =
            soxr_create(sound.info.samplerate, (double)rate, 1, &failure, NULL, &quality, NULL);
    }
    bool ok = failure ? error_set(error, ERROR_MEMORY, "cannot resample: %s", failure)
                      : read_all(&sound, resampler, rate, samples, count, error);
    soxr_delete(resampler);
    close_sound(budget, &sound);
    return ok;
}
