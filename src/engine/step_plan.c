#include "engine/step_plan.h"

#include "base/checked.h"

// A prompt is worth a step of its own if it is at most so small a part of one.
#define HURRIED_SHARE 4

bool step_plan_init(StepPlan *plan, Budget *budget, const ModelInfo *info, Error *error) {
    *plan = (StepPlan){
        .info = info,
        .spans = budget_alloc(budget, size_mul(info->max_rows, sizeof(Span)), error),
        .choices = budget_alloc(budget, size_mul(info->max_rows, sizeof(Choice *)), error),
    };
    return plan->spans && plan->choices;
}

void step_plan_free(StepPlan *plan) {
    budget_free(plan->spans);
    budget_free(plan->choices);
}

void step_plan_clear(StepPlan *plan) {
    plan->streams = (ReadyList){0};
    plan->prefills = (ReadyList){0};
    plan->shortest = NULL;
    plan->rows_wanted = 0;
    plan->span_count = 0;
}

static bool is_shortest(const StepPlan *plan, size_t unread) {
    return !plan->shortest || unread < choice_unread(plan->shortest);
}

bool step_plan_would_serve(const StepPlan *plan, size_t unread) {
    return plan->rows_wanted < plan->info->prefill_size || is_shortest(plan, unread);
}

static void append(ReadyList *list, Choice *choice) {
    choice->next_ready = NULL;
    *(list->last ? &list->last->next_ready : &list->first) = choice;
    list->last = choice;
    list->count++;
}

void step_plan_offer(StepPlan *plan, Choice *choice) {
    size_t unread = choice_unread(choice);
    if (unread == 1) {
        append(&plan->streams, choice);
        return;
    }
    append(&plan->prefills, choice);
    plan->rows_wanted += unread;
    if (is_shortest(plan, unread)) {
        plan->shortest = choice;
    }
}

// Where the choice's next span must end at the latest.
static size_t span_limit(const Choice *choice) {
    const Job *job = choice->job;
    size_t start = sequence_length(choice->sequence);
    if (start >= job->request.prompt_length) {
        return choice_length(choice);
    }
    return size_min(job->request.prompt_length, snapshots_next(&job->snapshots, start).position);
}

// Adds as many of the choice's unread tokens as the step has room for.
static void add_span(StepPlan *plan, Choice *choice) {
    const JobRequest *request = &choice->job->request;
    size_t start = sequence_length(choice->sequence);
    size_t utmost = size_min(start + plan->room_left, choice->next_output + plan->outputs_left);
    size_t end = size_min(size_min(span_limit(choice), start + plan->rows_left), utmost);
    end = embeddings_end_span(&choice->embeddings, request, plan->info, start, end, utmost);
    if (end == start || plan->span_count == plan->info->max_spans) {
        return;
    }
    Span span = {
        .sequence = choice->sequence,
        .tokens = start < request->prompt_length
                      ? request->prompt + start
                      : (int32_t *)choice->reply.bytes + (start - request->prompt_length),
        .count = end - start,
        .outputs = end - size_min(end, choice->next_output),
        .media = request->media,
        .media_count = request->media_count,
        .embeddings = choice->embeddings.values,
    };
    plan->rows_left -= size_min(span.count, plan->rows_left);
    plan->room_left -= span.count;
    plan->outputs_left -= span.outputs;
    plan->spans[plan->span_count] = span;
    plan->choices[plan->span_count++] = choice;
}

// Returns how many steps it takes to give every stream a row.
static size_t add_streams(StepPlan *plan) {
    size_t count = plan->streams.count;
    size_t most = size_min(size_min(plan->rows_left, plan->outputs_left), plan->info->max_spans);
    size_t taken = size_min(count, most);
    // Streams that fill every step would never let a prompt end.
    if (count >= most && plan->prefills.count > 0 && plan->steps % 2 == 1) {
        taken -= size_min(plan->prefills.count, size_div_up(most, 2));
    }
    size_t first = plan->turn % count;
    size_t place = 0;
    for (Choice *choice = plan->streams.first; choice; choice = choice->next_ready) {
        if ((place++ + count - first) % count < taken) {
            add_span(plan, choice);
        }
    }
    plan->turn = (first + taken) % count;
    return size_div_up(count, most);
}

static size_t deepest_prefill(const StepPlan *plan) {
    size_t depth = 0;
    for (const Choice *choice = plan->prefills.first; choice; choice = choice->next_ready) {
        depth = size_max(depth, sequence_length(choice->sequence));
    }
    return depth;
}

// Whether the shortest prefill, which could end in this step, gets the step to itself. Otherwise
// each of its snapshots, and its first token, would wait for a full step of longer prompts.
static bool hurry(StepPlan *plan) {
    const Choice *shortest = plan->shortest;
    if (span_limit(shortest) < choice_length(shortest)) {
        return true;
    }
    bool hurries = plan->may_hurry && choice_unread(shortest) <= plan->rows_left / HURRIED_SHARE;
    plan->may_hurry &= !hurries;
    return hurries;
}

static void add_prefills(StepPlan *plan) {
    Choice *shortest = plan->shortest;
    size_t kept = size_min(choice_unread(shortest), plan->rows_left / 2);
    if (plan->rows_wanted > plan->info->prefill_size && choice_unread(shortest) == kept &&
        hurry(plan)) {
        add_span(plan, shortest);
        return;
    }
    plan->rows_left -= kept;
    for (Choice *choice = plan->prefills.first; choice; choice = choice->next_ready) {
        plan->rows_left += choice == shortest ? kept : 0;
        add_span(plan, choice);
    }
}

static void describe(StepPlan *plan, size_t decode_rows) {
    size_t rows = 0;
    size_t positions = 0;
    for (const Span *span = plan->spans; span < plan->spans + plan->span_count; span++) {
        rows += span->count;
        positions += span->count * (sequence_length(span->sequence) + span->count / 2);
    }
    plan->shape = (StepTime){.decode_rows = decode_rows,
                             .prefill_rows = rows - decode_rows,
                             .depth = positions / size_max(rows, 1)};
}

void step_plan_fill(StepPlan *plan) {
    plan->rows_left = plan->info->prefill_size;
    plan->room_left = plan->info->max_rows;
    plan->outputs_left = plan->info->max_outputs;
    size_t turns = plan->streams.count > 0 ? add_streams(plan) : 0;
    size_t decode_rows = plan->span_count;
    if (plan->shortest && turns > 0) {
        size_t rows = pace_prefill_rows(&plan->pace, decode_rows, turns, deepest_prefill(plan));
        plan->rows_left = size_min(plan->rows_left, rows);
    }
    if (plan->shortest) {
        add_prefills(plan);
    }
    plan->rows_left = size_min(plan->rows_left, plan->room_left);
    describe(plan, decode_rows);
}

void step_plan_note_time(StepPlan *plan, double seconds) {
    plan->shape.seconds = seconds;
    pace_note(&plan->pace, plan->shape);
    plan->steps++;
    if (plan->shape.prefill_rows > plan->info->prefill_size / 2) {
        plan->may_hurry = seconds > PACE_SECONDS;
    }
}
