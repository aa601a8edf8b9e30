/* Runs one function in several threads at once. */
#pragma once

#include <pthread.h>

#include "check.h"

enum { THREADS = 4 };

struct task {
    pthread_t handle;
    void (*work)(int thread);
    int thread;
};

static inline void *run_task(void *argument)
{
    struct task *task = argument;
    task->work(task->thread);
    return NULL;
}

static inline void run_in_threads(void (*work)(int thread))
{
    struct task tasks[THREADS];
    for (int i = 0; i < THREADS; i++) {
        tasks[i] = (struct task){.work = work, .thread = i};
        CHECK(pthread_create(&tasks[i].handle, NULL, run_task, &tasks[i]) == 0,
              "cannot start a thread");
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(tasks[i].handle, NULL);
}
