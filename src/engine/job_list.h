// Jobs in order of age, linked through their `older` and `newer`.
#pragma once

#include "engine/job.h"

typedef struct {
    Job *oldest;
    Job *newest;
    size_t count;
} JobList;

static inline void job_list_append(JobList *list, Job *job) {
    job->older = list->newest;
    job->newer = NULL;
    *(job->older ? &job->older->newer : &list->oldest) = job;
    list->newest = job;
    list->count++;
}

static inline void job_list_remove(JobList *list, Job *job) {
    *(job->older ? &job->older->newer : &list->oldest) = job->newer;
    *(job->newer ? &job->newer->older : &list->newest) = job->older;
    list->count--;
}
