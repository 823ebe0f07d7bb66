//! Configuration handles. A library's and a context's are the same thing, and a context's starts from its library's.

use std::ffi::c_char;
use std::path::Path;

use allhands_core::settings::{self, Config, printable};
use allhands_core::{Error, report, report_notes};

use crate::abi::{INVALID_PARAM, NO_MESSAGE, NOT_FOUND, OK, Status};
use crate::guard::{borrow, export, non_null, release, text, write_handle};
use crate::masks::PrintFlags;

#[derive(Clone)]
pub struct ConfigHandle {
    pub config: Config,
    /// Why the settings could not be read. Other ranks may have read theirs, and would wait for this one in
    /// `ucc_context_create`. So the error is held until then, and fails the context on all of them.
    pub error: Option<Error>,
    pub is_for_open_mpi: bool,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_read(
    prefix: *const c_char,
    file: *const c_char,
    out: *mut *mut ConfigHandle,
) -> Status {
    // SAFETY: the header's contract.
    export(|| unsafe {
        let prefix = text(prefix).filter(|prefix| !prefix.is_empty());
        let is_for_open_mpi = prefix.as_deref() == Some("OMPI");
        let mut handle = ConfigHandle { config: Config::default(), error: None, is_for_open_mpi };
        match Config::from_env(prefix.as_deref(), text(file).as_deref().map(Path::new)) {
            Ok(config) => handle.config = config,
            Err(error) => handle.error = Some(error.into()),
        }
        report_notes(&mut handle.config);
        write_handle(out, handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_modify(
    config: *mut ConfigHandle,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { modify(config, std::ptr::null(), name, value) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_modify(
    config: *mut ConfigHandle,
    component: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    // SAFETY: the header's contract.
    unsafe { modify(config, component, name, value) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_print(
    config: *const ConfigHandle,
    stream: *mut libc::FILE,
    title: *const c_char,
    flags: PrintFlags,
) {
    // SAFETY: the header's contract.
    unsafe { print(config, stream, title, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_print(
    config: *const ConfigHandle,
    stream: *mut libc::FILE,
    title: *const c_char,
    flags: PrintFlags,
) {
    // SAFETY: the header's contract.
    unsafe { print(config, stream, title, flags) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_lib_config_release(config: *mut ConfigHandle) {
    // SAFETY: the header's contract.
    export(|| unsafe { release(config) });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ucc_context_config_release(config: *mut ConfigHandle) {
    // SAFETY: the header's contract.
    export(|| unsafe { release(config) });
}

unsafe fn modify(
    config: *mut ConfigHandle,
    component: *const c_char,
    name: *const c_char,
    value: *const c_char,
) -> Status {
    export(|| {
        // SAFETY: the header's contract.
        let config = unsafe { &mut (*non_null(config)?).config };
        // SAFETY: as above.
        let [component, name, value] = [component, name, value].map(|pointer| unsafe { text(pointer) });
        let (Some(name), Some(value)) = (name, value) else {
            return Err(Error::invalid("a setting's name or value is NULL"));
        };
        let outcome = config.set_in(component.as_deref(), &name, &value).inspect_err(|error| report(error));
        report_notes(config);
        Ok(match outcome {
            Ok(()) => OK,
            Err(settings::Error::UnknownSetting { .. }) => NO_MESSAGE,
            Err(settings::Error::UnknownComponent { .. }) => NOT_FOUND,
            Err(_) => INVALID_PARAM,
        })
    })
}

unsafe fn print(config: *const ConfigHandle, stream: *mut libc::FILE, title: *const c_char, flags: PrintFlags) {
    let with_values = flags.contains(PrintFlags::CONFIG);
    let with_title = flags.contains(PrintFlags::HEADER);
    let with_help = flags.contains(PrintFlags::DOC);
    // SAFETY: the header's contract.
    export(|| unsafe {
        let title = text(title).filter(|_| with_title).map(|title| format!("#\n# {}\n#\n", printable(&title)));
        let ConfigHandle { config, error, .. } = borrow(config)?;
        if let Some(error) = error {
            return Err(error.clone());
        }
        let values = if with_values { config.render(with_help) } else { String::new() };
        let all = title.unwrap_or_default() + &values;
        libc::fwrite(all.as_ptr().cast(), 1, all.len(), non_null(stream)?);
        Ok(OK)
    });
}
