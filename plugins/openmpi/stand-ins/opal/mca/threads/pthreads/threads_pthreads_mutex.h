/* Debian 13 leaves this header out. These types are all that the components need of it. */
#pragma once
#include <pthread.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;
