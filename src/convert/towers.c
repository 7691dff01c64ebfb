#include "convert/towers.h"

#include "convert/config_edit.h"

bool towers_declare(Towers *towers, Budget *budget, const Json *config, Error *error) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        if (tower_is_described(config, kind)) {
            towers->of[kind] = tower_declare(budget, config, kind, error);
            if (!towers->of[kind]) {
                return false;
            }
        }
    }
    return true;
}

bool towers_bind(Towers *towers, Budget *budget, const Checkpoint *checkpoint, const Log *log,
                 Error *error) {
    const Json *config = checkpoint_config(checkpoint);
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        if (!tower_is_described(config, kind) || !tower_is_stored(checkpoint, kind)) {
            continue;
        }
        Error fault;
        Tower *tower = tower_declare(budget, config, kind, &fault);
        if (tower && tower_bind(tower, checkpoint, &fault)) {
            towers->of[kind] = tower;
            continue;
        }
        tower_free(tower);
        if (fault.code == ERROR_MEMORY) {
            *error = fault;
            return false;
        }
        log_printf(log, LOG_WARNING, "a tower is left out: %s", fault.message);
    }
    return true;
}

void towers_free(Towers *towers) {
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        tower_free(towers->of[kind]);
    }
}

static size_t count_weights(const Tower *tower) {
    return tower ? tower_network(tower)->weight_count : 0;
}

bool towers_append(const Towers *towers, Arena *arena, WeightSource *source, Error *error) {
    size_t own = source->inventory.count;
    size_t count =
        own + count_weights(towers->of[MEDIA_IMAGE]) + count_weights(towers->of[MEDIA_AUDIO]);
    WeightSpec *specs = arena_alloc(arena, count * sizeof *specs, error);
    WeightFormat *formats = arena_alloc(arena, count * sizeof *formats, error);
    if (!specs || !formats) {
        return false;
    }
    memcpy(specs, source->inventory.specs, own * sizeof *specs);
    memcpy(formats, source->formats, own * sizeof *formats);
    source->inventory = (Inventory){specs, count};
    source->formats = formats;
    source->tower_weights = count - own;
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        const Tower *tower = towers->of[kind];
        for (const DeclaredWeight *weight = tower ? tower_network(tower)->weights : NULL; weight;
             weight = weight->next) {
            specs[own++] = weight->spec;
        }
    }
    return true;
}

const Binding *towers_binding(const Towers *towers, size_t index) {
    size_t first = count_weights(towers->of[MEDIA_IMAGE]);
    return index < first ? &tower_bindings(towers->of[MEDIA_IMAGE])[index]
                         : &tower_bindings(towers->of[MEDIA_AUDIO])[index - first];
}

bool towers_trim_config(const Towers *towers, Arena *arena, const Json **config, Error *error) {
    // A null stays, as mlx-vlm takes a missing key for a tower of the usual size.
    bool keeps_audio = towers->of[MEDIA_AUDIO] || !json_is_set(json_get(*config, "audio_config"));
    return (towers->of[MEDIA_IMAGE] || config_put(arena, config, "vision_config", NULL, error)) &&
           (keeps_audio || config_put(arena, config, "audio_config", NULL, error));
}
