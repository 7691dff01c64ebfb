#include "cli/assistant_flags.h"

#include "base/checked.h"
#include "cli/flag_table.h"
#include "cli/model_flags.h"

static const FlagId setting_flags[SETTING_COUNT] = {
    [SETTING_TEMPERATURE] = FLAG_TEMP,
    [SETTING_TOP_K] = FLAG_TOP_K,
    [SETTING_TOP_P] = FLAG_TOP_P,
    [SETTING_MIN_P] = FLAG_MIN_P,
    [SETTING_REPETITION_PENALTY] = FLAG_REPEAT_PENALTY,
    [SETTING_PRESENCE_PENALTY] = FLAG_PRESENCE_PENALTY,
    [SETTING_FREQUENCY_PENALTY] = FLAG_FREQUENCY_PENALTY,
    [SETTING_MAX_TOKENS] = FLAG_MAX_TOKENS,
};

bool assistant_flags_settings(const Flags *flags, Settings *settings, Error *error) {
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        FlagId id = setting_flags[setting];
        bool is_real = flag_table[id].type == VALUE_REAL;
        double value = is_real ? flag_real(flags, id) : (double)flag_integer(flags, id);
        if (flag_given(flags, id) && !settings_set(settings, setting, value, error)) {
            return error_prefix(error, "%s", flag_table[id].name);
        }
    }
    settings->has_seed = flag_given(flags, FLAG_SEED);
    settings->seed = flag_integer(flags, FLAG_SEED);
    return true;
}

bool assistant_flags_check_cache(const Flags *flags, Error *error) {
    if (!flag_given(flags, FLAG_CACHE_DIR)) {
        return !flag_given(flags, FLAG_CACHE_SIZE) ||
               error_set(error, ERROR_INVALID,
                         "--cache-size limits --cache-dir, which is not given; --cache-ram limits "
                         "the cache in memory");
    }
    return engine_check_cache_folder(flag_text(flags, FLAG_CACHE_DIR), error) ||
           error_prefix(error, "--cache-dir");
}

static EngineOptions engine_options(const Flags *flags) {
    size_t memory = size_mul(flag_integer(flags, FLAG_CACHE_RAM), MIB);
    return (EngineOptions){
        .parallel = flag_integer(flags, FLAG_PARALLEL),
        .queue_size = flag_integer(flags, FLAG_QUEUE_SIZE),
        .cache_memory = memory,
        .no_memory_cache = flag_given(flags, FLAG_CACHE_RAM) && memory == 0,
        .cache_folder = flag_text(flags, FLAG_CACHE_DIR),
        .cache_size = size_mul(flag_integer(flags, FLAG_CACHE_SIZE), MIB),
        .always_drafts = flag_given(flags, FLAG_ALWAYS_DRAFT),
    };
}

static TowerWish tower_wish(const Flags *flags, FlagId requiring) {
    if (flag_given(flags, requiring)) {
        return TOWER_REQUIRED;
    }
    return flag_given(flags, FLAG_NO_VISION) ? TOWER_UNWANTED : TOWER_DETECTED;
}

static ModelOptions model_options(const Flags *flags) {
    ModelOptions options = model_flags_options(flags);
    options.towers[MEDIA_IMAGE] = tower_wish(flags, FLAG_REQUIRE_VISION);
    options.towers[MEDIA_AUDIO] = tower_wish(flags, FLAG_REQUIRE_AUDIO);
    options.image_tokens = flag_integer(flags, FLAG_IMAGE_TOKENS);
    return options;
}

AssistantOptions assistant_flags_options(const Invocation *invocation) {
    const Flags *flags = invocation->flags;
    return (AssistantOptions){
        .name = flag_text(flags, FLAG_MODEL),
        .update = flag_given(flags, FLAG_UPDATE),
        .chat_template_file = flag_text(flags, FLAG_CHAT_TEMPLATE_FILE),
        .memory_limit = size_max(1, budget_left(invocation->budget)),
        .limits_process = true,
        .model = model_options(flags),
        .engine = engine_options(flags),
        .drafts = model_flags_drafts(flags),
        .log = invocation->log,
    };
}

Assistant *assistant_flags_open(const Invocation *invocation, Error *error) {
    const Flags *flags = invocation->flags;
    AssistantOptions options = assistant_flags_options(invocation);
    const FlagId attaching[] = {[MEDIA_IMAGE] = FLAG_IMAGE, [MEDIA_AUDIO] = FLAG_AUDIO};
    for (MediaKind kind = 0; kind < MEDIA_KIND_COUNT; kind++) {
        if (options.model.towers[kind] == TOWER_DETECTED && !flag_given(flags, attaching[kind])) {
            options.model.towers[kind] = TOWER_UNWANTED;
        }
    }
    return assistant_flags_settings(flags, &options.settings, error) &&
                   assistant_flags_check_cache(flags, error)
               ? assistant_open(&options, error)
               : NULL;
}
