#include "server/page.h"

#include "server/health.h"

// Nothing comes from elsewhere, nothing inline runs, and no script can turn a string into markup.
#define CONTENT_POLICY                                                                  \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "   \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " \
    "require-trusted-types-for 'script'; trusted-types 'none'"

typedef struct {
    const char *name;
    const char *type;
    const char *text;
} PageFile;

static const PageFile files[] = {
#include "page_files.inc"
};

static bool send_file(Call *call, const char *name) {
    HttpExchange *exchange = call->exchange;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (strcmp(files[i].name, name) == 0) {
            exchange->content_type = files[i].type;
            http_add_header(exchange, "Content-Security-Policy", CONTENT_POLICY);
            http_add_header(exchange, "X-Content-Type-Options", "nosniff");
            // The files of two versions must never meet.
            http_add_header(exchange, "Cache-Control", "no-cache");
            buffer_append_text(&exchange->response, files[i].text);
            return true;
        }
    }
    return error_set(&call->failure.error, ERROR_NOT_FOUND, "the page has no file %.200s", name);
}

bool page_answer_root(Call *call) {
    const char *accepted = http_header(call->exchange, "Accept");
    http_add_header(call->exchange, "Vary", "Accept");
    bool is_browser = accepted && strstr(accepted, "text/html");
    return is_browser ? send_file(call, "index.html") : health_report(call);
}

bool page_send_file(Call *call) {
    return send_file(call, call->path_rest);
}
