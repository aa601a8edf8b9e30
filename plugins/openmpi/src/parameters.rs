//! bytelane's settings as MCA parameters, `btl_bytelane_*`.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;

use antidote::Mutex;
use bytelane::settings::{Setting, Source, TABLE};
use bytelane::{Result, Settings};

use crate::log;
use crate::opal::*;

/// Open MPI does the waiting, and the component counts completions as descriptors.
const NOT_UNDER_MPI: [&str; 3] = ["spin", "join_timeout", "completion_queue"];

/// Each setting, with the index of its MCA variable.
static REGISTERED: Mutex<Vec<(&Setting, c_int)>> = Mutex::new(Vec::new());

pub(crate) fn register(component: *const mca_base_component_t) {
    let settings = TABLE.iter().filter(|setting| !NOT_UNDER_MPI.contains(&setting.name));
    let registered = settings.map(|setting| {
        let help = format!(
            "{} Takes {}. Overrides {}.",
            setting.help,
            setting.accepted(),
            setting.variable()
        );
        let [name, help, default] =
            [setting.name, &help, setting.default].map(|text| CString::new(text).expect("no NUL"));
        // Open MPI replaces the default with a copy of its own, and keeps using this place.
        let storage: *mut *const c_char = Box::leak(Box::new(default.as_ptr()));
        // SAFETY: the strings outlive the call, and `storage` the process.
        let index = unsafe {
            mca_base_component_var_register(
                component,
                name.as_ptr(),
                help.as_ptr(),
                MCA_BASE_VAR_TYPE_STRING,
                ptr::null_mut(),
                0,
                0,
                OPAL_INFO_LVL_1,
                MCA_BASE_VAR_SCOPE_READONLY,
                storage.cast(),
            )
        };
        (setting, index)
    });
    *REGISTERED.lock() = registered.collect();
}

/// The defaults, overridden by `BYTELANE_*` variables and then by MCA parameters.
pub(crate) fn settings() -> Result<Settings> {
    Settings::misspelt_variables().iter().for_each(|warning| log::say(warning));
    let mut settings = Settings::from_env()?;
    for &(setting, index) in REGISTERED.lock().iter() {
        if let Some(text) = given_value(index) {
            settings.set(setting.name, &text, Source::Mca)?;
        }
    }
    Ok(settings)
}

fn given_value(index: c_int) -> Option<String> {
    let mut storage: *const *const c_char = ptr::null();
    let mut source = MCA_BASE_VAR_SOURCE_DEFAULT;
    // SAFETY: on success `storage` points at the variable's string, which is null if it is empty.
    unsafe {
        let status =
            mca_base_var_get_value(index, (&raw mut storage).cast(), &mut source, ptr::null_mut());
        (status == OPAL_SUCCESS && source != MCA_BASE_VAR_SOURCE_DEFAULT && !(*storage).is_null())
            .then(|| CStr::from_ptr(*storage).to_string_lossy().into_owned())
    }
}
