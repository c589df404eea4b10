//! `cuGetProcAddress`, and the forms of calls that take a null stream as the per-thread one.

use super::pool::{allocate_on, free_on};
use crate::calls::Out;
use crate::options::EVERY_FUNCTION;
use crate::status::{self, require};
use std::ffi::{CStr, c_char};

const PER_THREAD_FORMS: u64 = 2;
/// The second forms that take other arguments than the first, and the version that brought each.
const LATER_FORMS: [(&str, i32); 2] =
    [("cuGraphNodeGetDependencies_v2", 12030), ("cuStreamGetCtx_v2", 12050)];

fn per_thread(stream: usize) -> usize {
    if stream == 0 { 2 } else { stream }
}

extern "C" fn refuse() -> status::Code {
    status::NOT_SUPPORTED
}

driver_calls! {
    fn cuGetProcAddress_v2(name: *const c_char, out: Out<usize>, version: i32, flags: u64, missing: Out<u32>) {
        require(!name.is_null() && flags <= PER_THREAD_FORMS, status::INVALID_VALUE)?;
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let endings = ["_ptsz", "_v2", ""].into_iter().skip((flags != PER_THREAD_FORMS).into());
        let mut forms = endings.map(|ending| format!("{name}{ending}"));
        let is_too_new = |form: &str| LATER_FORMS.iter().any(|&(later, since)| form == later && version < since);
        let found = forms.find_map(|form| super::all().find(|call| call.name == form && !is_too_new(&form)));
        let refusal = EVERY_FUNCTION.on().then_some(refuse as *const () as usize);
        let address = found.map(|call| (call.address)()).or(refusal);
        missing.set_if_wanted(address.is_none().into());
        out.set(address.unwrap_or(0))
    }

    fn cuMemAllocAsync_ptsz(out: Out<usize>, bytes: usize, stream: usize) {
        out.set(allocate_on(bytes, None, per_thread(stream))?)
    }

    fn cuMemAllocFromPoolAsync_ptsz(out: Out<usize>, bytes: usize, pool: usize, stream: usize) {
        out.set(allocate_on(bytes, Some(pool), per_thread(stream))?)
    }

    fn cuMemFreeAsync_ptsz(address: usize, stream: usize) {
        free_on(address, per_thread(stream))
    }
}
