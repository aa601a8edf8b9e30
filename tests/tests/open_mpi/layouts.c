/* Prints where the fields that the component uses lie: the last of each struct, or its size. */
#include "bindings.h"
#include <stdio.h>

#define SIZE(type) printf(#type " %zu\n", sizeof(type))
#define OFFSET(type, field) printf(#field " %zu\n", offsetof(type, field))

int main(void)
{
    SIZE(mca_btl_base_component_t);
    SIZE(mca_btl_base_descriptor_t);
    SIZE(mca_pml_base_module_t);
    SIZE(ompi_communicator_t);
    SIZE(ompi_group_t);
    SIZE(ompi_message_t);
    SIZE(ompi_request_t);
    SIZE(ompi_wait_sync_t);
    SIZE(opal_datatype_t);
    SIZE(opal_list_t);
    SIZE(opal_proc_t);
    OFFSET(mca_base_framework_t, framework_verbose);
    OFFSET(mca_btl_base_module_t, btl_register_error);
    OFFSET(opal_convertor_t, bConverted);
    OFFSET(opal_process_info_t, my_local_rank);
#if OPAL_MAJOR_VERSION == 4
    SIZE(opal_pmix_base_module_t);
    SIZE(opal_pmix_pdata_t);
#endif
}
