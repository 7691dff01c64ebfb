// Asks a model one question and prints the reply as it comes.
//
//     example_chat HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
#include <stdio.h>

#include <apus.h>

static bool print_text(void *stream, const char *text, size_t length) {
    return fwrite(text, 1, length, stream) == length && fflush(stream) == 0;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
        return 2;
    }
    ApusModel *model = NULL;
    ApusRequest *request = NULL;
    ApusResult result = {.size = sizeof result};
    bool ok = apus_model_open(argv[1], NULL, &model) == APUS_OK &&
              apus_request_create(model, &request) == APUS_OK &&
              apus_request_set(request, "temperature", 0) == APUS_OK &&
              apus_request_set(request, "max_tokens", 256) == APUS_OK &&
              apus_request_add_message(request, "user", argv[2]) == APUS_OK &&
              apus_chat(request, print_text, stdout, &result) == APUS_OK;
    if (ok) {
        printf("\n");
        fprintf(stderr, "%zu tokens in, %zu out\n", result.prompt_tokens, result.completion_tokens);
    } else {
        fprintf(stderr, "%s\n", apus_last_error());
    }
    apus_request_free(request);
    apus_model_close(model);
    return ok ? 0 : 1;
}
