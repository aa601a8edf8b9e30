/* Stands in for the header that Open MPI's configure writes, so that a source tree's headers can be
   read as they are. It describes any 64-bit Linux build. Of the choices that a site makes, two
   move fields that the components use: fault tolerance, and OPAL_ENABLE_DEBUG, which build.rs passes in. */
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

/* The headers ask only whether it is defined, which it always is. */
#define OMPI_WANT_PERUSE 0
/* No endpoint is read. */
#define OMPI_PROC_ENDPOINT_TAG_BML 0
#define OMPI_PROC_ENDPOINT_TAG_MAX 1

#if OPAL_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
#define OPAL_ENABLE_FT_MPI 1
#endif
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
/* Nor any of the launcher's layer. */
#define MCA_rte_IMPLEMENTATION_HEADER <stddef.h>
#define ompi_process_name_t opal_process_name_t
#endif

#include "opal_config_bottom.h"
#endif
