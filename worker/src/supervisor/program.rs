//! Recognising a program that cannot be run again as a supervisor.

use std::{ffi::c_void, io, mem::MaybeUninit};

/// `code` is an address in the supervisor's code.
pub(super) fn check(code: *const c_void) -> io::Result<()> {
    // SAFETY: `getauxval` only reads what the kernel passed to this process.
    let [is_privileged, loader, program] =
        [libc::AT_SECURE, libc::AT_BASE, libc::AT_PHDR].map(|key| unsafe { libc::getauxval(key) });
    let why = if is_privileged != 0 {
        "the program is set-user-ID, set-group-ID or has file capabilities; start it as the right user instead"
    } else if cfg!(target_feature = "crt-static") {
        return Ok(());
    } else if loader == 0 {
        // The kernel loaded no loader, so the loader is what it ran, and what /proc/self/exe names.
        "the program was started through ld.so; start it directly"
    } else if file_at(code) != file_at(program as *const _) {
        "hostq-worker is in a shared library; link it into the program itself"
    } else {
        return Ok(());
    };
    Err(io::Error::other(why))
}

/// Where the file that holds `address` is mapped.
fn file_at(address: *const c_void) -> Option<*mut c_void> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: `dladdr` never reads through the address, and fills in `found` unless it gives 0.
    unsafe {
        (libc::dladdr(address, found.as_mut_ptr()) != 0).then(|| found.assume_init().dli_fbase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_in_a_shared_library_is_told_from_the_programs_own() {
        assert!(check(check as *const _).is_ok());
        let error = check(libc::getpid as *const _).unwrap_err();
        assert!(error.to_string().contains("in a shared library"), "{error}");
    }
}
