/* Stands in for the header that Open MPI's configure writes, so that a source tree's headers can be
   read as they are. It describes any 64-bit Linux build. Of the choices that a site makes, only
   OPAL_ENABLE_DEBUG moves a field that the component uses, and build.rs passes that in. */
#ifndef OPAL_CONFIG_H
#define OPAL_CONFIG_H
#include <alloca.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* The installation's own, for its version and its limits. */
#include <mpi.h>
#define OPAL_MAJOR_VERSION OMPI_MAJOR_VERSION
#define OPAL_MINOR_VERSION OMPI_MINOR_VERSION
#define OPAL_RELEASE_VERSION OMPI_RELEASE_VERSION

#define HAVE_INTPTR_T 1
#define HAVE_UINTPTR_T 1
#define HAVE_PTRDIFF_T 1
#define HAVE_SOCKLEN_T 1
#define SIZEOF_INT __SIZEOF_INT__
#define SIZEOF_LONG __SIZEOF_LONG__
#define SIZEOF_LONG_LONG __SIZEOF_LONG_LONG__
#define SIZEOF_SIZE_T __SIZEOF_SIZE_T__
#define SIZEOF_VOID_P __SIZEOF_POINTER__

#if OPAL_MAJOR_VERSION >= 5
#define OPAL_USE_GCC_BUILTIN_ATOMICS 1
#define OPAL_C_HAVE__THREAD_LOCAL 1
#define MCA_threads_base_include_HEADER "opal/mca/threads/pthreads/threads_pthreads_threads.h"
#define MCA_threads_mutex_base_include_HEADER "opal/mca/threads/pthreads/threads_pthreads_mutex.h"
#else
#define OPAL_ASSEMBLY_BUILTIN OPAL_BUILTIN_GCC
#define MCA_hwloc_IMPLEMENTATION_HEADER <hwloc.h>
/* The component uses none of libevent. */
#define MCA_event_IMPLEMENTATION_HEADER <stddef.h>
typedef struct event_base opal_event_base_t;
#endif

#include "opal_config_bottom.h"
#endif
