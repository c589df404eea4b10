//! `cuGetProcAddress`, from which the CUDA runtime has all its other functions.

use crate::driver::Out;

/// The driver answers with one of its exports, so the address tells the version and the form. A
/// version that this library does not know is left as it is.
fn replace(function: Out<usize>) {
    let found = function.get();
    if let Some(hook) =
        super::all().find(|hook| found.is_some() && hook.real.address().ok() == found)
    {
        function.set((hook.ours)());
    }
}

hooks! {
    fn cuGetProcAddress(name: usize, function: Out<usize>, version: i32, flags: u64) |pass| {
        pass().map(|()| replace(function))
    }

    fn cuGetProcAddress_v2(
        name: usize, function: Out<usize>, version: i32, flags: u64, status: usize,
    ) |pass| {
        pass().map(|()| replace(function))
    }
}
