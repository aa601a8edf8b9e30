//! MCA parameters: bytelane's settings as `btl_bytelane_*`, and those of Open MPI's own that matter.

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
    settings.follow_tcp_parameters(tcp_parameter);
    Ok(settings)
}

/// Open MPI reads a parameter from its files only once that is registered, and the tcp BTL is usually left out.
fn tcp_parameter(name: &str) -> Option<String> {
    let is_number = name.contains("port");
    let name = CString::new(name.strip_prefix("btl_tcp_")?).ok()?;
    let [project, framework, component, name] = [c"opal", c"btl", c"tcp", &name].map(CStr::as_ptr);
    let kind = if is_number { MCA_BASE_VAR_TYPE_INT } else { MCA_BASE_VAR_TYPE_STRING };
    // SAFETY: the names outlive the calls. The storage, which is leaked, is a zero or a null string,
    // and the types are those that the tcp BTL gives.
    unsafe {
        let mut index = mca_base_var_find(project, framework, component, name);
        if index < 0 {
            let (storage, level) = (Box::into_raw(Box::new(0usize)).cast(), OPAL_INFO_LVL_1);
            let (help, scope) = (c"As for the tcp BTL".as_ptr(), MCA_BASE_VAR_SCOPE_READONLY);
            index = mca_base_var_register(
                project,
                framework,
                component,
                name,
                help,
                kind,
                ptr::null_mut(),
                0,
                0,
                level,
                scope,
                storage,
            );
        }
        if is_number {
            given::<c_int>(index).map(|it| (*it).to_string())
        } else {
            given_value(index)
        }
    }
}

/// What the user or the site has chosen for a framework, such as `self,vader` or `^ucx`.
pub(crate) fn choice_for(project: &CStr, framework: &CStr) -> String {
    // SAFETY: it only reads the names.
    given_value(unsafe {
        mca_base_var_find(project.as_ptr(), framework.as_ptr(), ptr::null(), ptr::null())
    })
    .unwrap_or_default()
}

/// What the user has given for one of Open MPI's variables, if this Open MPI has it.
///
/// # Safety
/// Open MPI must store it as a `T`.
pub(crate) unsafe fn given_for<T: Copy>(
    project: &CStr,
    framework: &CStr,
    name: &CStr,
) -> Option<T> {
    // SAFETY: it only reads the names. The rest is the caller's promise.
    unsafe {
        let index =
            mca_base_var_find(project.as_ptr(), framework.as_ptr(), ptr::null(), name.as_ptr());
        given::<T>(index).map(|storage| *storage)
    }
}

/// False too if this Open MPI has no such switch.
pub(crate) fn is_true(project: &CStr, framework: &CStr, name: &CStr) -> bool {
    // SAFETY: a switch is stored as a `bool`.
    unsafe { given_for(project, framework, name) }.unwrap_or(false)
}

fn given_value(index: c_int) -> Option<String> {
    // SAFETY: the variable is a string, which is null if it is empty.
    unsafe {
        let text = *given::<*const c_char>(index)?;
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    }
}

/// Where a variable is stored, unless it has its default.
fn given<T>(index: c_int) -> Option<*const T> {
    let (mut storage, mut source) = (ptr::null::<T>(), MCA_BASE_VAR_SOURCE_DEFAULT);
    // SAFETY: it writes only those two, and refuses an index that is not a variable's.
    let status = unsafe {
        mca_base_var_get_value(index, (&raw mut storage).cast(), &mut source, ptr::null_mut())
    };
    (status == OPAL_SUCCESS && source != MCA_BASE_VAR_SOURCE_DEFAULT).then_some(storage)
}
