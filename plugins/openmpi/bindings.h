/* What the component needs of Open MPI. The headers in stand-ins/ serve only where the installation
   has none of the name. */
#include "opal_config.h"

#if OPAL_MAJOR_VERSION >= 5
/* Keeps out libevent's headers, which a site may lack. */
#define OPAL_UTIL_EVENT_H
#include "opal/mca/accelerator/base/base.h"
#include "opal/runtime/opal_params_core.h"
#else
#include "opal/mca/pmix/pmix.h"
#include "opal/runtime/opal_params.h"
/* bindgen cannot evaluate a macro that holds a cast. */
static const opal_data_type_t TYPE_BOOL = OPAL_BOOL, TYPE_BYTES = OPAL_BYTE_OBJECT,
    TYPE_SIZE = OPAL_SIZE, TYPE_STRING = OPAL_STRING, TYPE_U32 = OPAL_UINT32;
#endif

#include "ompi/communicator/communicator.h"
#include "ompi/mca/bml/base/base.h"
#include "ompi/mca/coll/coll.h"
#include "ompi/mca/pml/base/base.h"
#include "ompi/mca/pml/base/pml_base_bsend.h"
#include "ompi/message/message.h"
#include "ompi/op/op.h"
#include "ompi/runtime/mpiruntime.h"
#include "ompi/runtime/params.h"
#include "opal/constants.h"
#include "opal/datatype/opal_datatype_internal.h"
#include "opal/mca/btl/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/util/output.h"
#include "opal/util/proc.h"

/* Every build has this component, and it bears the library's version. */
extern const mca_base_component_t mca_installdirs_config_component;
