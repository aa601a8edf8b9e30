/* Debian 13 leaves this header out. Nothing that the component binds depends on it. */
#pragma once
#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;
