#include "checkpoint/hub/environment.h"

#include <pwd.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/checked.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define DEFAULT_STALL_SECONDS 30
#define TOKEN_FILE_LIMIT (64 * KIB)
#define BUNDLE_LIMIT (16 * MIB)

const char *environment_get(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static const char *first_set(const char *name, const char *older_name) {
    return environment_get(environment_get(name) ? name : older_name);
}

// A leading "~" reaches us unexpanded from unit files and container settings.
static bool expand_path(Path *path, const char *folder, const char *suffix, Error *error) {
    if (strcmp(folder, "~") != 0 && !slice_starts_with(slice_of(folder), "~/")) {
        return path_format(path, error, "%s%s", folder, suffix);
    }
    const char *home = environment_get("HOME");
    struct passwd user;
    struct passwd *found = NULL;
    char storage[4 * KIB];
    if (!home && getpwuid_r(geteuid(), &user, storage, sizeof storage, &found) == 0 && found) {
        home = user.pw_dir;
    }
    if (!home) {
        return error_set(error, ERROR_NOT_FOUND, "this user has no home folder: set HF_HOME");
    }
    return path_format(path, error, "%s%s%s", home, folder + 1, suffix);
}

// `name` in the tools' home folder, unless the user has chosen another place for it.
static bool locate(Path *path, const char *chosen, const char *name, Error *error) {
    if (chosen) {
        return expand_path(path, chosen, "", error);
    }
    const char *home = environment_get("HF_HOME");
    const char *caches = environment_get("XDG_CACHE_HOME");
    bool ok = home ? expand_path(path, home, "", error)
                   : expand_path(path, caches ? caches : "~/.cache", "/huggingface", error);
    return ok && path_format(path, error, "%s/%s", path->text, name);
}

bool environment_cache_folder(Path *folder, Error *error) {
    return locate(folder, first_set("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", error);
}

bool environment_is_offline(void) {
    static const char *const true_words[] = {"1", "on", "yes", "true"};
    const char *value = first_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE");
    for (size_t i = 0; value && i < COUNT_OF(true_words); i++) {
        if (strcasecmp(value, true_words[i]) == 0) {
            return true;
        }
    }
    return false;
}

Slice environment_endpoint(void) {
    const char *chosen = environment_get("HF_ENDPOINT");
    Slice endpoint = slice_of(chosen ? chosen : DEFAULT_ENDPOINT);
    while (slice_ends_with(endpoint, "/")) {
        endpoint.length--;
    }
    return endpoint;
}

long environment_stall_seconds(void) {
    const char *value = environment_get("HF_HUB_DOWNLOAD_TIMEOUT");
    long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? seconds : DEFAULT_STALL_SECONDS;
}

static bool append_token(Buffer *token, const char *text, const char *source, Error *error) {
    static const char space[] = " \t\r\n";
    text += strspn(text, space);
    size_t length = 0;
    while (text[length] > ' ' && text[length] < 0x7F) {
        length++;
    }
    if (text[length + strspn(text + length, space)] != '\0') {
        return error_set(error, ERROR_INVALID, "%s holds more than an access token", source);
    }
    buffer_append(token, text, length);
    return buffer_check(token, error);
}

bool environment_token(Buffer *token, Error *error) {
    const char *given = first_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given) {
        return append_token(token, given, "HF_TOKEN", error);
    }
    Path path;
    Error no_home;
    if (!locate(&path, environment_get("HF_TOKEN_PATH"), "token", &no_home) ||
        access(path.text, R_OK) != 0) {
        return true;
    }
    Buffer stored = {.budget = token->budget};
    bool ok = file_read_text(path.text, TOKEN_FILE_LIMIT, &stored, error) &&
              append_token(token, buffer_slice(&stored).bytes, path.text, error);
    buffer_free(&stored);
    return ok;
}

// Each tool obeys a different one of these, so a user who sets any of them means it.
bool environment_certificates(Buffer *bundle, Error *error) {
    static const char *const names[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    const char *previous = "";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = environment_get(names[i]);
        if (!path || strcmp(path, previous) == 0 || path_is_folder(path)) {
            continue;
        }
        if (!file_read_all(path, BUNDLE_LIMIT, bundle, error)) {
            return error_prefix(error, "%s", names[i]);
        }
        buffer_append_byte(bundle, '\n');
        previous = path;
    }
    return buffer_check(bundle, error);
}

const char *environment_certificate_folder(void) {
    const char *bundle = environment_get("REQUESTS_CA_BUNDLE");
    return bundle && path_is_folder(bundle) ? bundle : environment_get("SSL_CERT_DIR");
}
