#include "chat/reply.h"

#include "base/checked.h"
#include "base/system.h"
#include "chat/boundaries.h"
#include "chat/characters.h"
#include "chat/choice_events.h"
#include "chat/echo.h"

struct Reply {
    Job *job;
    Arena arena;
    StopStrings stops;
    bool logprobs;

    Echo echo;
    bool echo_is_due;
    size_t echo_ready; // How many of its tokens need no more scores.

    size_t latest_choice; // Only this one may have events left.
    Error failure;

    ReplyUsage usage;
    double started;
    double first_token_time; // 0 until there is one.

    size_t choice_count;
    ChoiceEvents choices[];
};

static Job *submit(Assistant *assistant, const ReplyRequest *request, Error *error) {
    Settings settings = request->settings;
    settings_inherit(&settings, assistant_settings(assistant));
    JobRequest job = {
        .prompt = request->prompt,
        .prompt_length = request->prompt_length,
        .media = request->media,
        .media_count = request->media_count,
        .max_tokens = settings_max_tokens(&settings),
        .choices = size_max(request->choices, 1),
        .kv_bits = request->kv_bits,
        .sampling = settings_sampling(&settings),
        .constraint = request->constraint,
        .logprobs = request->logprobs,
        .top_logprobs = request->top_logprobs,
        .score_prompt = request->echo && request->logprobs,
        .gather_seconds = request->stop_count > 0 ? 0 : request->gather_seconds,
    };
    job.sampling.biases = request->biases;
    job.sampling.bias_count = request->bias_count;
    size_t stop_count;
    job.stop_tokens = assistant_stop_tokens(assistant, &stop_count);
    job.stop_token_count = request->ignore_eos ? 0 : stop_count;
    Buffer boundaries = {.budget = assistant_budget(assistant)};
    bool ok = boundaries_find(assistant_tokenizer(assistant), job.stop_tokens, stop_count, &job,
                              &boundaries, error);
    Job *submitted = ok ? engine_submit(assistant_engine(assistant), &job, error) : NULL;
    buffer_free(&boundaries);
    return submitted;
}

static bool prepare_text(Reply *reply, const Tokenizer *tokenizer, const ReplyRequest *request,
                         Error *error) {
    if (request->stop_count > REPLY_MAX_STOPS) {
        return error_set(error, ERROR_INVALID, "stop may have at most %d strings, not %zu",
                         REPLY_MAX_STOPS, request->stop_count);
    }
    Arena *arena = &reply->arena;
    if (!stop_strings_init(&reply->stops, arena, request->stops, request->stop_count, error) ||
        (request->echo && !echo_init(&reply->echo, arena->budget, tokenizer, request, error))) {
        return false;
    }
    reply->echo_is_due = request->echo;
    reply->echo_ready = request->logprobs ? 1 : request->prompt_length;
    size_t echoed = characters_from(buffer_slice(&reply->echo.text), 0);
    Detokenizer detokenizer = {
        .tokenizer = tokenizer, .skip_special = true, .starts_text = !request->raw};
    for (size_t i = 0; i < reply->choice_count; i++) {
        if (!choice_events_init(&reply->choices[i], arena, detokenizer, &reply->stops,
                                request->syntax, error)) {
            return false;
        }
        reply->choices[i].text.characters = echoed;
    }
    return true;
}

Reply *reply_start(Assistant *assistant, const ReplyRequest *request, Error *error) {
    double started = system_seconds();
    Job *job = submit(assistant, request, error); // It checks the counts and the tokens.
    if (!job) {
        return NULL;
    }
    Budget *budget = assistant_budget(assistant);
    size_t choice_count = size_max(request->choices, 1);
    Reply *reply = budget_alloc(budget, sizeof *reply + choice_count * sizeof(ChoiceEvents), error);
    if (!reply) {
        job_free(job);
        return NULL;
    }
    reply->job = job;
    reply->arena.budget = budget;
    reply->logprobs = request->logprobs;
    reply->usage.prompt_tokens = request->prompt_length;
    reply->started = started;
    reply->choice_count = choice_count;
    if (!prepare_text(reply, assistant_tokenizer(assistant), request, error)) {
        reply_free(reply);
        return NULL;
    }
    return reply;
}

static void copy_scores(ReplyToken *token, const JobEvent *happened) {
    token->chosen = happened->chosen;
    token->scored = true;
    token->top_count = happened->top_count;
    memcpy(token->top, happened->top, happened->top_count * sizeof *token->top);
}

static void count_usage(Reply *reply, const JobEvent *happened) {
    if (reply->first_token_time == 0) {
        reply->first_token_time = happened->time;
        reply->usage.prompt_seconds = happened->time - reply->started;
    }
    if (happened->kind != JOB_LENGTH) {
        reply->usage.completion_tokens++;
        reply->usage.completion_seconds = happened->time - reply->first_token_time;
    }
}

// Gives a choice its token, or its end.
static void advance_choice(Reply *reply, const JobEvent *happened) {
    ChoiceEvents *choice = &reply->choices[happened->choice];
    reply->latest_choice = happened->choice;
    count_usage(reply, happened);
    if (happened->kind != JOB_TOKEN) {
        FinishReason end = happened->kind == JOB_LENGTH ? FINISH_LENGTH : FINISH_STOP_TOKEN;
        choice_events_end(choice, end, &reply->failure);
        return;
    }
    ReplyToken token = {.chosen = happened->chosen};
    if (reply->logprobs) {
        copy_scores(&token, happened);
    }
    choice_events_push(choice, token, &reply->failure);
}

static bool take_from_choice(Reply *reply, ReplyEvent *event) {
    ChoiceEvents *choice = &reply->choices[reply->latest_choice];
    bool ok = choice_events_next(choice, event, &reply->failure);
    if (choice->is_over) {
        job_stop_choice(reply->job, reply->latest_choice);
    }
    event->choice = reply->latest_choice;
    return ok && event->kind != REPLY_WAITING;
}

// Takes one event from the job. False if that leaves the caller nothing to see.
static bool read_job(Reply *reply, double timeout, ReplyEvent *event) {
    JobEvent happened;
    switch (job_next(reply->job, timeout, &happened, &reply->failure)) {
    case JOB_WAITING:
        event->kind = REPLY_WAITING;
        return true;
    case JOB_DONE:
        event->kind = REPLY_DONE;
        return true;
    case JOB_FAILED:
        return false;
    case JOB_PROMPT_TOKEN:
        copy_scores(&reply->echo.tokens[reply->echo_ready++], &happened);
        return false;
    default:
        advance_choice(reply, &happened);
        return false;
    }
}

// False if no event is waiting in the reply itself.
static bool take_due(Reply *reply, ReplyEvent *event, Error *error) {
    if (reply->failure.code == ERROR_NONE && take_from_choice(reply, event)) {
        return true;
    }
    if (reply->failure.code != ERROR_NONE) {
        event->kind = REPLY_FAILED;
        *error = reply->failure;
        return true;
    }
    if (reply->echo_is_due && reply->echo_ready == reply->echo.token_count) {
        reply->echo_is_due = false;
        *event = (ReplyEvent){.kind = REPLY_PROMPT,
                              .text = buffer_slice(&reply->echo.text),
                              .tokens = reply->echo.tokens,
                              .token_count = reply->echo.token_count};
        return true;
    }
    return false;
}

ReplyEventKind reply_next(Reply *reply, double timeout, ReplyEvent *event, Error *error) {
    double deadline = system_seconds() + timeout;
    do {
        *event = (ReplyEvent){.text = slice_of("")};
    } while (!take_due(reply, event, error) &&
             !read_job(reply, deadline - system_seconds(), event));
    return event->kind;
}

ReplyUsage reply_usage(const Reply *reply) {
    JobProgress progress = job_progress(reply->job);
    ReplyUsage usage = reply->usage;
    for (size_t i = 0; i < reply->choice_count; i++) {
        usage.reasoning_tokens += reply->choices[i].reasoning_tokens;
    }
    usage.cached_tokens = progress.cached;
    usage.draft_tokens = progress.drafts;
    usage.accepted_draft_tokens = progress.accepted_drafts;
    usage.queue_seconds = progress.queue_seconds;
    if (reply->first_token_time != 0) {
        usage.prefill_seconds = usage.prompt_seconds - usage.queue_seconds;
    }
    return usage;
}

JobProgress reply_progress(const Reply *reply) {
    return job_progress(reply->job);
}

void reply_free(Reply *reply) {
    if (!reply) {
        return;
    }
    job_free(reply->job);
    for (size_t i = 0; i < reply->choice_count; i++) {
        choice_events_free(&reply->choices[i]);
    }
    echo_free(&reply->echo);
    arena_free(&reply->arena);
    budget_free(reply);
}
