#include "engine/generate.h"

#include "base/checked.h"
#include "base/system.h"
#include "engine/picker.h"

_Static_assert(ENGINE_MAX_CHOICES <= PICK_MOST_CHOICES, "one row starts every choice");
_Static_assert(ENGINE_MAX_TOP_LOGPROBS == PICK_MOST_LIKELY, "an event holds the likely tokens");

// The prompt's last row draws for every choice: their penalties and constraints are still the same.
PickRequest generate_request(const Choice *choice, size_t position, size_t vocabulary) {
    const JobRequest *request = &choice->job->request;
    bool in_prompt = position < request->prompt_length;
    PickRequest pick = {.scored = in_prompt || request->logprobs,
                        .likely_count = (uint32_t)request->top_logprobs};
    if (in_prompt) {
        pick.given = request->prompt[position];
    } else if (request->max_tokens > 0) {
        pick.rule = sampler_rule(&request->sampling, vocabulary);
        pick.adjustments = penalties_adjustments(&choice->penalties);
        pick.seed = request->sampling.seed;
        pick.position = (uint32_t)position;
        pick.first_choice = (uint32_t)choice->index;
        pick.choices = position == request->prompt_length ? (uint32_t)request->choices : 1;
    }
    return pick;
}

bool generate_step(Model *model, const Span *spans, Choice *const *choices, size_t count,
                   Error *error) {
    PickRequest *next = model_pick_requests(model);
    size_t vocabulary = model_info(model)->vocabulary;
    for (size_t i = 0; i < count; i++) {
        for (size_t ahead = 1; ahead <= spans[i].outputs; ahead++) {
            *next = generate_request(choices[i], choices[i]->next_output + ahead, vocabulary);
            if (spans[i].drafts > 0 && ahead > 1 &&
                penalties_follow_reply(&choices[i]->penalties)) {
                next->adjustments = (Adjustments){0};
                next->is_for_host = true;
            }
            next++;
        }
    }
    return model_step_picking(model, spans, count, error);
}

static bool send_event(Choice *choice, JobEvent *event, JobEventKind kind, Error *error) {
    event->kind = kind;
    event->choice = choice->index;
    event->time = system_seconds();
    return event_queue_push(&choice->job->events, event, error);
}

static bool send_token(Choice *choice, const Picked *picked, size_t nth, JobEventKind kind,
                       Error *error) {
    JobEvent event = {.chosen = picked->chosen[nth],
                      .logit_hash = picked->logit_hash,
                      .top_count = picked->likely_count};
    memcpy(event.top, picked->likely, picked->likely_count * sizeof *event.top);
    return send_event(choice, &event, kind, error);
}

static bool end_at_length(Choice *choice, Error *error) {
    choice_end(choice);
    return send_event(choice, &(JobEvent){0}, JOB_LENGTH, error);
}

static bool is_stop_token(const JobRequest *request, int32_t token) {
    for (size_t i = 0; i < request->stop_token_count; i++) {
        if (request->stop_tokens[i] == token) {
            return true;
        }
    }
    return false;
}

static bool extend(Choice *choice, const Picked *picked, size_t nth, Error *error) {
    const JobRequest *request = &choice->job->request;
    if (request->max_tokens == 0) {
        return end_at_length(choice, error);
    }
    int32_t token = picked->chosen[nth].token;
    if (is_stop_token(request, token)) {
        choice_end(choice);
        return send_token(choice, picked, nth, JOB_STOP_TOKEN, error);
    }
    choice->next_output = choice_length(choice);
    buffer_append(&choice->reply, &token, sizeof token);
    if (!buffer_check(&choice->reply, error) ||
        !penalties_accept(&choice->penalties, token, error) ||
        (choice->constraint &&
         !choice->constraint->calls->accept(choice->constraint, token, error)) ||
        !send_token(choice, picked, nth, JOB_TOKEN, error)) {
        return false;
    }
    bool has_room = choice_length(choice) < request->prompt_length + request->max_tokens;
    return has_room || end_at_length(choice, error);
}

// The prompt's last row starts every choice.
static bool start_choices(Job *job, const Picked *picked, Error *error) {
    for (size_t i = 1; i < job->request.choices; i++) {
        Error no_room; // A choice left without a sequence is paused, and reads the prompt later.
        job->choices[i].sequence = sequence_fork(job->choices[0].sequence, &no_room);
        job->choices[i].latest_snapshot = job->choices[0].latest_snapshot;
        job->choices[i].state = CHOICE_LIVE;
    }
    for (size_t i = 0; i < job->request.choices; i++) {
        if (!extend(&job->choices[i], picked, i, error)) {
            return false;
        }
    }
    return true;
}

// `output` is the row for the choice's `next_output`.
static bool read_row(Choice *choice, Model *model, Sampler *sampler, size_t output, Error *error) {
    Picked picked;
    if (!picker_read(model, sampler, output, choice->constraint, &picked, error) ||
        (choice->job->request.hash_logits && !picker_hash(model, output, &picked, error))) {
        return false;
    }
    size_t predicted = choice->next_output + 1;
    size_t prompt_length = choice->job->request.prompt_length;
    if (predicted < prompt_length) {
        choice->next_output++;
        return send_token(choice, &picked, 0, JOB_PROMPT_TOKEN, error);
    }
    return predicted == prompt_length ? start_choices(choice->job, &picked, error)
                                      : extend(choice, &picked, 0, error);
}

// The token that the choice has just sampled must be the draft. Its row is then what the next plain
// step would give, and gets the penalties and the memory that that step would have.
static bool accept_draft(Choice *choice, Model *model, int32_t draft, size_t output) {
    const int32_t *newest = (const int32_t *)(choice->reply.bytes + choice->reply.length) - 1;
    Error no_room;
    if (*newest != draft || !choice_reserve_output(choice, 1, &no_room)) {
        return false;
    }
    model_pick_requests(model)[output].adjustments = penalties_adjustments(&choice->penalties);
    atomic_fetch_add(&choice->job->accepted_drafts, 1);
    return true;
}

bool generate_from_span(Choice *choice, Model *model, Sampler *sampler, Span *span, size_t output,
                        Error *error) {
    atomic_fetch_add(&choice->job->drafts, span->drafts);
    bool ok = true;
    size_t read = 0;
    for (; ok && read < span->outputs && choice->state == CHOICE_LIVE; read++) {
        if (span->drafts > 0 && read > 0 &&
            !accept_draft(choice, model, span->tokens[read], output + read)) {
            break;
        }
        ok = read_row(choice, model, sampler, output + read, error);
    }
    size_t rejected = size_min(span->outputs - read, span->drafts);
    span->count -= rejected;
    if (span->drafts > 0 && choice->sequence) {
        sequence_reject(choice->sequence, rejected);
    }
    return ok;
}
